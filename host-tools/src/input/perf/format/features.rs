//! What a file says of the machine and its binaries.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::{Buf, Bytes};
use linux_perf_event_reader::CpuMode;
use memchr::memmem;
use ptrail::cpu::Model;

use super::{Frame, Malformed, path, take, text};

pub const TRACING_DATA: u64 = 1;
const BUILD_ID: u64 = 2;
const HOST: u64 = 3;
const RELEASE: u64 = 4;
const CPUID: u64 = 9;
const COMMAND_LINE: u64 = 11;
const EVENTS: u64 = 12;

/// The bit of a build-id record's `misc` that says that the id's length is stated.
const HAS_LENGTH: u16 = 1 << 15;

/// The most bytes of a build id that perf keeps.
pub const BUILD_ID_SIZE: usize = 20;

/// What a file says of the machine and its binaries.
#[derive(Debug, Default)]
pub struct Features {
    pub build_ids: HashMap<PathBuf, Vec<u8>>,
    /// The build id of the kernel, whatever perf calls its file.
    pub kernel_build_id: Vec<u8>,
    pub host: Option<String>,
    /// The kernel's release.
    pub release: Option<String>,
    pub model: Option<Model>,
    pub command_line: Option<String>,
    pub longest_event_name: usize,
    pub sched_switch: Option<SchedSwitch>,
}

/// The layout of the tracepoint `sched_switch`.
#[derive(Clone, Copy, Debug)]
pub struct SchedSwitch {
    /// The `config` of its event.
    pub id: u64,
    /// The offset of the next thread's id.
    pub next: usize,
}

impl Features {
    /// Takes in one feature.
    pub fn add(&mut self, number: u64, mut content: Bytes) -> Result<(), Malformed> {
        let content = &mut content;
        match number {
            TRACING_DATA => self.sched_switch = SchedSwitch::find(content),
            BUILD_ID => {
                while !content.is_empty() {
                    self.add_build_id(Frame::take(content)?)?;
                }
            }
            HOST => self.host = Some(string(content)?),
            RELEASE => self.release = Some(string(content)?),
            CPUID => {
                let cpuid = string(content)?;
                let numbers = cpuid.strip_prefix("GenuineIntel,");
                self.model = numbers.and_then(|numbers| numbers.replace(',', "/").parse().ok());
            }
            COMMAND_LINE => {
                let words = (0..content.try_get_u32_le()?).map(|_| string(content));
                self.command_line = Some(words.collect::<Result<Vec<_>, _>>()?.join(" "));
            }
            EVENTS => {
                let (count, size) = (content.try_get_u32_le()?, content.try_get_u32_le()?);
                for _ in 0..count {
                    take(content, size.into())?;
                    let ids = content.try_get_u32_le()?;
                    self.longest_event_name = self.longest_event_name.max(string(content)?.len());
                    take(content, 8 * u64::from(ids))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes in a build-id record.
    pub fn add_build_id(&mut self, Frame { misc, mut body, .. }: Frame) -> Result<(), Malformed> {
        let _machine = body.try_get_u32_le()?;
        let mut id = take(&mut body, BUILD_ID_SIZE as u64)?.to_vec();
        let length = body.try_get_u32_le()? as u8;
        // Without a length, the ids that linkers make of 8 and 16 bytes are filled up with zeros.
        let filled = [8, 16].into_iter().find(|&at| id[at..].iter().all(|&byte| byte == 0));
        id.truncate(if misc & HAS_LENGTH != 0 {
            length.into()
        } else {
            filled.unwrap_or(id.len())
        });
        let (name, mode) = (text(&body), CpuMode::from_misc(misc));
        if mode == CpuMode::Kernel && (name.starts_with("[kernel") || name.contains("vmlinux")) {
            self.kernel_build_id = id;
        } else if !matches!(mode, CpuMode::GuestKernel | CpuMode::GuestUser) {
            self.build_ids.insert(path(&body), id);
        }
        Ok(())
    }
}

fn string(bytes: &mut Bytes) -> Result<String, Malformed> {
    let size = bytes.try_get_u32_le()?;
    Ok(text(&take(bytes, size.into())?))
}

impl SchedSwitch {
    /// Finds it in tracing data, which has the text of each tracepoint's `format` file.
    fn find(data: &[u8]) -> Option<Self> {
        fn after<'a>(bytes: &'a [u8], mark: &str) -> Option<&'a [u8]> {
            Some(&bytes[memmem::find(bytes, mark.as_bytes())? + mark.len()..])
        }
        fn number<T: std::str::FromStr>(bytes: &[u8]) -> Option<T> {
            str::from_utf8(bytes.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
        }
        let format = after(data, "name: sched_switch\nID: ")?;
        Some(Self { id: number(format)?, next: number(after(format, " next_pid;\toffset:")?)? })
    }
}
