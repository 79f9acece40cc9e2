//! The library behind the `ptrail` command.
