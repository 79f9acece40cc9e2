//! What the user asked for.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};
use ptrail_tools::input::values::number;
use ptrail_tools::style::StyleFlags;
use ptrail_tracer::{Levels, Style};

use crate::trace::Window;

/// The words after the plugin's path. QEMU passes each as `name=value`.
#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Arguments {
    #[arg(long, value_name = "FILE")]
    pub output: PathBuf,
    #[arg(long, value_name = "PREFIX")]
    pub observed: Option<PathBuf>,
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    skip: Option<u64>,
    #[arg(long, value_name = "ADDRESS", value_parser = number::<u64>)]
    start_at: Option<u64>,
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    count: Option<u64>,
    #[arg(long, value_name = "ADDRESS", value_parser = number::<u64>)]
    stop_at: Option<u64>,
    #[arg(long, value_name = "WHICH")]
    levels: Option<Privilege>,
    #[command(flatten)]
    style: StyleFlags,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Privilege {
    All,
    User,
    Kernel,
}

impl Arguments {
    pub fn parse<'a>(words: impl Iterator<Item = &'a OsStr>) -> Result<Self, String> {
        Self::try_parse_from(flags(words)).map_err(|error| explain(&error))
    }

    /// The style for a whole machine, if `system`, or else for a user program.
    pub fn style(&self, system: bool) -> Result<Style, String> {
        let levels = match (self.levels, system) {
            (None | Some(Privilege::All), true) => Levels::All,
            (Some(Privilege::Kernel), true) => Levels::Kernel,
            (Some(Privilege::Kernel), false) => {
                return Err("levels=kernel takes a whole machine, as in qemu-system-x86_64".into());
            }
            _ => Levels::User,
        };
        let style = self.style.style().map_err(|error| without_dashes(&error.to_string()))?;
        if !style.timing.tsc {
            return Err("tsc cannot be off: it tells which version of changing code ran".into());
        }
        Ok(Style { levels, ..style })
    }

    pub fn window(&self) -> Window {
        Window::new(self.skip.unwrap_or(0), self.start_at, self.count, self.stop_at)
    }
}

/// QEMU's words, as clap takes them.
pub fn flags<'a>(words: impl Iterator<Item = &'a OsStr>) -> impl Iterator<Item = OsString> {
    words.map(|word| [OsStr::new("--"), word].into_iter().collect())
}

/// What clap has found, in the terms of QEMU's command line.
fn explain(error: &clap::Error) -> String {
    let part = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let argument = without_dashes(&part(ContextKind::InvalidArg));
    let name = argument.split(' ').next().unwrap_or_default();
    let (value, choices) = (part(ContextKind::InvalidValue), part(ContextKind::ValidValue));
    match (error.kind(), error.source()) {
        (ErrorKind::UnknownArgument, _) => {
            let command = Arguments::command();
            let names: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
            format!("there is no argument '{name}'; there are: {}", names.join(", "))
        }
        (ErrorKind::MissingRequiredArgument, _) => "output=FILE is missing".into(),
        (ErrorKind::ArgumentConflict, _) => format!("{name} is given twice"),
        (_, Some(cause)) => format!("{name}={value}: {cause}"),
        (ErrorKind::InvalidValue, _) if choices.is_empty() => format!("{name} needs a value"),
        (ErrorKind::InvalidValue, _) => format!("{name}={value}: the choices are {choices}"),
        (kind, _) => kind.to_string(),
    }
}

fn without_dashes(text: &str) -> String {
    text.replace("--", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_argument_is_named_as_it_was_typed() {
        for (words, message) in [
            ("count=5", "output=FILE is missing"),
            ("output=", "output needs a value"),
            ("output=a,output=b", "output is given twice"),
            ("output=a,size=4", "there is no argument 'size'; there are: output, observed, skip,"),
            ("output=a,count=-1", "count=-1: '-1' is no 64-bit number"),
            ("output=a,filter=9-1", "filter=9-1: the range ends before it begins"),
            ("output=a,padding=on", "padding=on: the choices are never, sometimes, always"),
            ("output=a,tsc=off", "tsc cannot be off"),
            ("output=a,levels=kernel", "levels=kernel takes a whole machine"),
        ] {
            let arguments = Arguments::parse(words.split(',').map(OsStr::new));
            let error = arguments.and_then(|arguments| arguments.style(false)).unwrap_err();
            assert!(error.starts_with(message), "{words}: {error}");
        }
    }
}
