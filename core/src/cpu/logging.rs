//! `defmt::Format` for the sets of flags, which cannot derive it.

use super::{Control, Errata, Features, OutputFeatures, Status, TopaEntry};

macro_rules! as_bits {
    ($($flags:ident),*) => {$(
        impl defmt::Format for $flags {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::write!(f, "{=str}({:#x})", stringify!($flags), self.bits());
            }
        }
    )*};
}

as_bits!(Control, Errata, Features, OutputFeatures, Status, TopaEntry);
