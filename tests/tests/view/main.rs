//! The crash view: the tail, its report, call stacks, the timeline, guests and changing code.

mod calls;
mod crashes;
mod guests;
mod machine;
mod patches;
mod report;
mod tail;
mod threads;
mod timeline;
