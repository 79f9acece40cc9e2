//! What was recorded, whatever the format that it came in.

mod image;
mod stream;
mod symbols;

pub use bytes::Bytes;
pub use image::{Image, Mapping};
pub use stream::{Source, Stream};
pub use symbols::{Location, Symbol, Symbols};

/// Traces, with the code that ran and its names.
#[derive(Debug, Default)]
pub struct Recording {
    /// The trace of each CPU or thread.
    pub streams: Vec<Stream>,
    /// The code.
    pub image: Image,
    /// The names of the code.
    pub symbols: Symbols,
}
