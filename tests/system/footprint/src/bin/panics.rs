//! A program that must fail the check: its index may be out of bounds.

#![no_std]
#![no_main]

use ptrail_footprint as _;

#[unsafe(no_mangle)]
extern "C" fn _start(bytes: &[u8; 4], index: usize) -> u8 {
    bytes[index]
}
