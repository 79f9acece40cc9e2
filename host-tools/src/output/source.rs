//! Source lines and inlined functions, from DWARF.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use addr2line::Loader;
use ptrail::cpu::AddressSpace;

use crate::files;
use crate::message::printable;
use crate::recording::{Binary, shown_name};

/// The debug information of some binaries. Each is opened when it is first needed.
pub(super) struct Sources<'a> {
    binaries: &'a [Binary],
    loaders: HashMap<&'a Path, OnceCell<Option<Box<Loader>>>>,
}

impl<'a> Sources<'a> {
    pub fn new(binaries: &'a [Binary]) -> Self {
        let loaders = binaries.iter().map(|binary| (&*binary.path, OnceCell::new())).collect();
        Self { binaries, loaders }
    }

    /// A line for each function inlined at `address`, innermost first, and one for the function that
    /// holds them. There are none without debug information.
    pub fn lines(
        &self,
        pid: Option<u32>,
        space: &AddressSpace,
        time: u64,
        address: u64,
    ) -> Vec<String> {
        let found = self.binaries.iter().rfind(|binary| binary.holds(pid, space, time, address));
        let lines = found.and_then(|Binary { path, shift, .. }| {
            let open = || files::is_plain(path).then(|| Loader::new(path).ok().map(Box::new))?;
            lines(self.loaders[&**path].get_or_init(open).as_ref()?, address.wrapping_sub(*shift))
        });
        lines.unwrap_or_default()
    }
}

fn lines(loader: &Loader, address: u64) -> Option<Vec<String>> {
    let mut frames = loader.find_frames(address).ok()?;
    let frames: Vec<_> = std::iter::from_fn(|| frames.next().ok()?).collect();
    let lines = frames.iter().enumerate().filter_map(|(depth, frame)| {
        let mut line = String::from(if depth > 0 { "inlined into " } else { "" });
        // A function that is alone has the name of the symbol.
        if let Some(function) = frame.function.as_ref().filter(|_| frames.len() > 1) {
            write!(line, "{} ", shown_name(&function.raw_name().ok()?)).ok()?;
        }
        let location = frame.location.as_ref()?;
        write!(line, "at {}", printable(location.file?)).ok()?;
        line.extend(location.line.map(|number| format!(":{number}")));
        Some(line)
    });
    Some(lines.collect())
}
