//! The `collect` layer, against a model of the registers that faults where the hardware does.

mod bts;
mod checks;
mod collector;
mod fake;
mod header;
mod lldb;
mod machine;
mod monitor;
mod sequences;
