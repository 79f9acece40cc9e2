//! The numbers of the model-specific registers. Each logical processor has its own set.

/// The TSC.
pub const TIME_STAMP_COUNTER: u32 = 0x10;
/// Bits 15:8 hold the maximum non-turbo ratio.
pub const PLATFORM_INFO: u32 = 0xce;
/// Bit 11 says that BTS is unavailable.
pub const MISC_ENABLE: u32 = 0x1a0;
/// Bits 6 to 10 control BTS.
pub const DEBUGCTL: u32 = 0x1d9;
/// Bit 14 says that PT works in VMX operation. It exists only where VMX does.
pub const VMX_MISC: u32 = 0x485;
/// The physical address of the output range or of the current ToPA table.
pub const RTIT_OUTPUT_BASE: u32 = 0x560;
/// The range's mask or the table index, and the write offset. See [`Output`](super::Output).
pub const RTIT_OUTPUT_MASK_PTRS: u32 = 0x561;
/// See [`Control`](super::Control).
pub const RTIT_CTL: u32 = 0x570;
/// See [`Status`](super::Status).
pub const RTIT_STATUS: u32 = 0x571;
/// The CR3 to trace under the CR3 filter. Bits 4:0 must be zero.
pub const RTIT_CR3_MATCH: u32 = 0x572;
/// `RTIT_ADDRn_A` and `RTIT_ADDRn_B`: the first and the last address of each range.
pub const RTIT_ADDR: [[u32; 2]; 4] =
    [[0x580, 0x581], [0x582, 0x583], [0x584, 0x585], [0x586, 0x587]];
/// The linear address of the debug store area.
pub const DS_AREA: u32 = 0x600;
/// Bit 10 says that long mode is active.
pub const EFER: u32 = 0xc000_0080;
