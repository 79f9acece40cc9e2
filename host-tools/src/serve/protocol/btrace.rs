//! gdb's branch trace: what it has switched on for each thread, and the documents that it reads.

use std::collections::HashMap;

use super::{MALFORMED, OK, REFUSED, Reply};
use crate::serve::Process;

#[derive(Clone, Copy)]
enum Format {
    Pt,
    Bts,
}

struct Recording {
    format: Format,
    /// Whether gdb has had all of it.
    is_read: bool,
}

/// By the thread's place.
#[derive(Default)]
pub struct Btrace(HashMap<usize, Recording>);

impl Btrace {
    /// Answers `Qbtrace`. Any input can be had in either format.
    pub fn switch(&mut self, thread: usize, to: &str) -> Reply {
        let format = match (to, self.0.contains_key(&thread)) {
            ("pt", false) => Format::Pt,
            ("bts", false) => Format::Bts,
            ("off", true) => return self.0.remove(&thread).map(|_| OK.into()).ok_or(REFUSED),
            ("pt" | "bts" | "off", _) => return Err(REFUSED),
            _ => return Err(MALFORMED),
        };
        self.0.insert(thread, Recording { format, is_read: false });
        Ok(OK.into())
    }

    /// The `btrace-conf` document. It states no size, since the trace is never cut to one.
    pub fn configuration(&self, thread: usize) -> String {
        let format = self.0.get(&thread).map_or("", |recording| match recording.format {
            Format::Pt => "<pt/>",
            Format::Bts => "<bts/>",
        });
        format!(r#"<btrace-conf version="1.0">{format}</btrace-conf>"#)
    }

    /// The `btrace` document.
    pub fn read(&mut self, process: &Process<'_>, thread: usize, part: &str) -> Reply<String> {
        let Recording { format, is_read } = self.0.get_mut(&thread).ok_or(REFUSED)?;
        let trace = match (part, *format) {
            ("delta", _) if *is_read => String::new(),
            // gdb then drops the history that it began at the thread's address, and asks for all.
            ("delta", _) => return Err(REFUSED),
            ("all" | "new", Format::Pt) => {
                let runs = process.runs(false).iter().filter(|run| run.thread == thread);
                let raw: String = runs.map(|run| hex::encode(&run.trace)).collect();
                format!("<pt><raw>{raw}</raw></pt>")
            }
            ("all" | "new", Format::Bts) => {
                let block =
                    |(begin, end): &_| format!(r#"<block begin="{begin:#x}" end="{end:#x}"/>"#);
                process.blocks(thread).iter().rev().map(block).collect()
            }
            _ => return Err(MALFORMED),
        };
        *is_read = true;
        Ok(format!(r#"<btrace version="1.0">{trace}</btrace>"#))
    }
}
