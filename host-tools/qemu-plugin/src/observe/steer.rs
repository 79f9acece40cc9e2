//! What emulated registers ask of an observer, since the guest switches them on and off.

use super::{Block, Observer, Place, Registers, State, Witness};

impl<R: Registers, W: Witness> Observer<R, W> {
    /// Where the block that was last entered begins, if it is watched.
    pub fn present(&self) -> Option<Place> {
        if let State::Running(run) = self.state { Some(run.start) } else { None }
    }

    /// Stops watching, and tells the witness nothing.
    #[inline]
    pub fn forget(&mut self) {
        (self.state, self.faulted, self.vm_exit) = (State::Unwatched, false, None);
    }

    /// Whether an SVM guest is running.
    pub fn is_in_guest(&self) -> bool {
        self.vm_exit.is_some()
    }

    /// Whether the vCPU is about to enter `block` because its guest has exited.
    pub fn is_vm_exit(&mut self, block: &Block) -> bool {
        Some(self.locate(block).0) == self.vm_exit
    }

    /// The guest has exited before the instruction at `source` completed.
    pub fn leave_guest(&mut self, source: Place, begun: usize) {
        if let State::Running(run) = self.state {
            // If `source` is the instruction that began last, then it is the cause of the exit.
            self.faulted = true;
            self.end_run(run, begun, source, false);
        }
        self.witness.suspended(source.address);
        self.forget();
    }
}
