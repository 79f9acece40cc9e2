//! The `addr` format: proven addresses and nothing else.

use std::sync::Arc;

use ptrail::event::Event;
use ptrail::flow::{Block, Detail, Gap};
use ptrail::view::{Branch, Thread};

use super::{Append, Memory, Output, Printer};
use crate::recording::Source;

/// Prints addresses. All else that must be said goes to the notes.
#[derive(Debug, Default)]
pub struct Addr {
    /// The thread that runs, and the one last named.
    thread: Option<Arc<str>>,
    named: Option<Arc<str>>,
}

impl Addr {
    #[inline]
    fn name_thread(&mut self, out: &mut Output) {
        if let Some(title) = self.thread.take().filter(|title| self.named.as_ref() != Some(title)) {
            out.note(format_args!("the addresses of {} follow", self.named.insert(title)));
        }
    }
}

impl Printer for Addr {
    fn stream(&mut self, out: &mut Output, source: Option<Source>, one_of_several: bool) {
        if let (Some(source), true) = (source, one_of_several) {
            out.note(format_args!("the addresses of {source} follow"));
        }
    }

    fn thread(&mut self, _: Option<Thread>, title: Arc<str>) {
        self.thread = Some(title);
    }

    fn memory(&self) -> Memory {
        Memory { unnamed: self.thread.clone(), named: self.named.clone(), ..Memory::default() }
    }

    fn recall(&mut self, memory: &Memory) {
        (self.thread, self.named) = (memory.unnamed.clone(), memory.named.clone());
    }

    fn instructions(&mut self, out: &mut Output, block: &Block, detail: Detail<'_>) {
        if !block.inferred {
            self.name_thread(out);
            for instruction in detail.instructions {
                out.buffer.hex(instruction.ip).push(b'\n');
            }
        }
    }

    fn branch(&mut self, out: &mut Output, branch: &Branch, _: Option<u64>) {
        if !branch.inferred {
            self.name_thread(out);
            out.buffer.hex(branch.from);
            if let Some(to) = branch.to {
                out.buffer.text(" ").hex(to);
            }
            out.buffer.push(b'\n');
        }
    }

    fn event(&mut self, _: &mut Output, _: &Event) {}

    fn gap(&mut self, out: &mut Output, gap: &Gap) {
        out.note(format_args!("gap: {gap}"));
    }
}
