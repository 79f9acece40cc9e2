//! `struct pt_packet`

use ptrail::packet::{Ip, IpForm, ItemSize, Mwait, Packet as Core, PowerEntry, PowerExit, Tnt};

use super::{Error, Result, bits};

// `enum pt_packet_type`
const INVALID: u32 = 0;
const UNKNOWN: u32 = 1;
const PAD: u32 = 2;
const PSB: u32 = 3;
const PSBEND: u32 = 4;
const FUP: u32 = 5;
const TIP: u32 = 6;
const TIP_PGE: u32 = 7;
const TIP_PGD: u32 = 8;
const TNT_8: u32 = 9;
const TNT_64: u32 = 10;
const MODE: u32 = 11;
const PIP: u32 = 12;
const VMCS: u32 = 13;
const CBR: u32 = 14;
const TSC: u32 = 15;
const TMA: u32 = 16;
const MTC: u32 = 17;
const CYC: u32 = 18;
const STOP: u32 = 19;
const OVF: u32 = 20;
const MNT: u32 = 21;
const EXSTOP: u32 = 22;
const MWAIT: u32 = 23;
const PWRE: u32 = 24;
const PWRX: u32 = 25;
const PTW: u32 = 26;
const CFE: u32 = 27;
const EVD: u32 = 28;

// `enum pt_mode_leaf`
const EXEC: u32 = 0;
const TSX: u32 = 0x20;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Packet {
    kind: u32,
    /// One byte, and padding.
    pub size: u32,
    pub payload: [u64; 2],
}

/// The word that a packet and an event share.
#[inline]
pub(super) fn power_entry(entry: PowerEntry) -> u64 {
    u32::from_le_bytes([entry.state, entry.sub_state, entry.by_hardware.into(), 0]).into()
}

/// The word that a packet and an event share.
#[inline]
pub(super) fn power_exit(exit: PowerExit) -> u64 {
    let causes = bits([exit.by_interrupt, exit.by_store, exit.by_hardware]) as u8;
    u32::from_le_bytes([exit.last_state, exit.deepest_state, causes, 0]).into()
}

/// The word that a packet and an event share.
#[inline]
pub(super) fn mwait(mwait: Mwait) -> u64 {
    u64::from(mwait.hints) | u64::from(mwait.extensions) << 32
}

/// The outcomes without the bit that marks their beginning.
#[inline]
pub(super) fn outcomes(tnt: Tnt) -> u64 {
    tnt.payload() ^ 1 << tnt.len()
}

impl Packet {
    pub fn unknown(at: *const u8, size: usize) -> Self {
        Self { kind: UNKNOWN, size: size as u32, payload: [at.expose_provenance() as u64, 0] }
    }

    /// `None` for a packet that libipt has no type for.
    #[inline(always)]
    pub fn new(packet: Core, size: usize) -> Option<Self> {
        let ip = |ip: Ip| [ip.form() as u64, ip.payload()];
        let (kind, payload) = match packet {
            Core::Pad => (PAD, [0, 0]),
            Core::Tnt(tnt) => (TNT_8, [tnt.len().into(), outcomes(tnt)]),
            Core::LongTnt(tnt) => (TNT_64, [tnt.len().into(), outcomes(tnt)]),
            Core::Tip(to) => (TIP, ip(to)),
            Core::TipPge(to) => (TIP_PGE, ip(to)),
            Core::TipPgd(to) => (TIP_PGD, ip(to)),
            Core::Fup(at) => (FUP, ip(at)),
            Core::ModeExec { long, default_32, interrupts } => {
                (MODE, [u64::from(EXEC) | bits([long, default_32, interrupts]) << 32, 0])
            }
            Core::ModeTsx { inside, aborted } => {
                (MODE, [u64::from(TSX) | bits([inside, aborted]) << 32, 0])
            }
            Core::Pip { cr3, non_root } => (PIP, [cr3, non_root.into()]),
            Core::Vmcs(base) => (VMCS, [base, 0]),
            Core::Tsc(tsc) => (TSC, [tsc, 0]),
            Core::Tma { crystal, fast_counter } => {
                (TMA, [u64::from(crystal) | u64::from(fast_counter) << 16, 0])
            }
            Core::CorruptTma => (INVALID, [0, 0]),
            Core::Mtc(crystal) => (MTC, [crystal.into(), 0]),
            Core::Cyc(cycles) => (CYC, [cycles, 0]),
            Core::Cbr(ratio) => (CBR, [ratio.into(), 0]),
            Core::Psb => (PSB, [0, 0]),
            Core::PsbEnd => (PSBEND, [0, 0]),
            Core::Ovf => (OVF, [0, 0]),
            Core::TraceStop => (STOP, [0, 0]),
            Core::Mnt(payload) => (MNT, [payload, 0]),
            Core::Ptw { payload, size, has_ip } => {
                (PTW, [payload, u64::from(size == ItemSize::Eight) | u64::from(has_ip) << 8])
            }
            Core::ExStop { has_ip } => (EXSTOP, [has_ip.into(), 0]),
            Core::Mwait(operands) => (MWAIT, [mwait(operands), 0]),
            Core::Pwre(entry) => (PWRE, [power_entry(entry), 0]),
            Core::Pwrx(exit) => (PWRX, [power_exit(exit), 0]),
            Core::Cfe { kind, vector, has_ip } => {
                (CFE, [u64::from_le_bytes([kind, 0, 0, 0, vector, has_ip.into(), 0, 0]), 0])
            }
            Core::Evd { kind, value } => (EVD, [kind.into(), value]),
            Core::Bbp { .. } | Core::Bip { .. } | Core::Bep { .. } | Core::Trig { .. } => {
                return None;
            }
        };
        Some(Self { kind, size: size as u32, payload })
    }

    /// The packet to encode. As in libipt, most values lose the bits that it has no room for.
    pub fn to_core(self) -> Result<Core> {
        let [first, second] = self.payload;
        let bytes = first.to_le_bytes();
        let flag = |bit: u32| first >> bit & 1 != 0;
        let low = |count: u32| first & !(u64::MAX << count);
        let ip = || {
            let mut forms = IpForm::WITH_ADDRESS.into_iter().chain([IpForm::Suppressed]);
            let form = forms.find(|form| *form as u32 == first as u32).ok_or(Error::INVALID)?;
            Ok::<_, Error>(Ip::new(form, second))
        };
        let tnt = |capacity: u32, error| {
            let count = u32::from(bytes[0]);
            let fits = count <= capacity && second >> count == 0;
            if fits { Ok(Tnt::from_payload(second | 1 << count)) } else { Err(error) }
        };
        Ok(match self.kind {
            PAD => Core::Pad,
            PSB => Core::Psb,
            PSBEND => Core::PsbEnd,
            FUP => Core::Fup(ip()?),
            TIP => Core::Tip(ip()?),
            TIP_PGE => Core::TipPge(ip()?),
            TIP_PGD => Core::TipPgd(ip()?),
            TNT_8 => Core::Tnt(tnt(Tnt::SHORT_CAPACITY, Error::BAD_PACKET)?),
            TNT_64 => Core::LongTnt(tnt(Tnt::LONG_CAPACITY, Error::INVALID)?),
            MODE => match first as u32 {
                EXEC => {
                    Core::ModeExec { long: flag(32), default_32: flag(33), interrupts: flag(34) }
                }
                TSX => Core::ModeTsx { inside: flag(32), aborted: flag(33) },
                _ => return Err(Error::BAD_PACKET),
            },
            PIP => Core::Pip { cr3: low(52) & !0x1f, non_root: second & 1 != 0 },
            VMCS => Core::Vmcs(low(52) & !0xfff),
            CBR => Core::Cbr(bytes[0]),
            TSC => Core::Tsc(low(56)),
            TMA => Core::Tma { crystal: first as u16, fast_counter: (first >> 16) as u16 },
            MTC => Core::Mtc(bytes[0]),
            CYC => Core::Cyc(first),
            STOP => Core::TraceStop,
            OVF => Core::Ovf,
            MNT => Core::Mnt(first),
            EXSTOP => Core::ExStop { has_ip: flag(0) },
            MWAIT => Core::Mwait(Mwait { hints: first as u32, extensions: (first >> 32) as u32 }),
            PWRE => Core::Pwre(PowerEntry {
                state: bytes[0] & 0xf,
                sub_state: bytes[1] & 0xf,
                by_hardware: flag(16),
            }),
            PWRX => Core::Pwrx(PowerExit {
                last_state: bytes[0] & 0xf,
                deepest_state: bytes[1] & 0xf,
                by_interrupt: flag(16),
                by_store: flag(17),
                by_hardware: flag(18),
            }),
            PTW => {
                let has_ip = second >> 8 & 1 != 0;
                match second as u8 {
                    0 => Core::Ptw { payload: low(32), size: ItemSize::Four, has_ip },
                    1 => Core::Ptw { payload: first, size: ItemSize::Eight, has_ip },
                    _ => return Err(Error::BAD_PACKET),
                }
            }
            CFE => Core::Cfe { kind: bytes[0] & 0x1f, vector: bytes[4], has_ip: flag(40) },
            EVD => Core::Evd { kind: bytes[0] & 0x3f, value: second },
            _ => return Err(Error::BAD_OPCODE),
        })
    }
}
