//! What the processor is and how its tracing was set up. This layer does no I/O.

mod capabilities;
mod clock;
mod control;
mod errata;
mod filter;
#[cfg(feature = "defmt")]
mod logging;
mod mode;
mod model;
pub mod msr;
mod output;
mod state;
mod wall;

pub use capabilities::{Capabilities, Features, OutputFeatures};
pub use clock::ClockParameters;
pub use control::{Control, ControlField, Status};
pub use errata::Errata;
pub use filter::{AddressFilters, AddressRange, RangeUse};
pub use mode::{AddressSpace, Mode};
pub use model::{Model, ParseModelError};
pub use output::{Output, TopaEntry};
pub use state::SavedState;
pub use wall::WallClock;
