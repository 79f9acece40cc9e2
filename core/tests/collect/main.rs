//! The `collect` layer, against a model of the registers that faults where the hardware does.

mod checks;
mod header;
mod machine;
mod sequences;
