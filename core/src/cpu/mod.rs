//! What the processor is and how its tracing was set up. This layer does no I/O.

mod clock;
mod errata;
mod filter;
mod mode;

pub use clock::ClockParameters;
pub use errata::Errata;
pub use filter::{AddressFilters, AddressRange, RangeUse};
pub use mode::{AddressSpace, Mode};
