//! The capture format and the exporter. The command's tests cover logs and verification.

mod allocation;
mod exporter;
mod records;
mod support;
