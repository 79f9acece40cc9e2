//! The JSON file of a bundle, under LLDB's names.

#![allow(missing_docs, reason = "the fields are LLDB's")]

use std::io::{self, Read};
use std::path::PathBuf;

use ptrail::capture::Settings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input::values::number;

/// The name of the file in a bundle's folder.
pub const FILE_NAME: &str = "trace.json";

/// Where a kernel is, unless the bundle says.
pub const KERNEL_ADDRESS: u64 = 0xffff_ffff_8100_0000;

/// A whole bundle. Paths are relative to its JSON file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub r#type: Type,
    pub cpu_info: CpuInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<Vec<Process>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Vec<Cpu>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tsc_perf_zero_conversion: Option<Conversion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Type {
    #[serde(rename = "intel-pt")]
    IntelPt,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CpuInfo {
    pub vendor: String,
    pub family: u16,
    pub model: u8,
    pub stepping: u8,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triple: Option<String>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Thread {
    pub tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipt_trace: Option<PathBuf>,
    /// Ours, like `ptrail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptrail: Option<Extra>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Module {
    pub system_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    pub load_address: Big,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cpu {
    pub id: u32,
    pub ipt_trace: PathBuf,
    pub context_switch_trace: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptrail: Option<Extra>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conversion {
    pub time_mult: std::num::NonZeroU32,
    pub time_shift: u16,
    pub time_zero: Big,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kernel {
    pub file: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_address: Option<Big>,
}

/// What LLDB has no place for, such as the clock ratio and the filters, and passes over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extra {
    pub emulated: bool,
    pub settings: Settings,
}

/// A 64-bit number. It may be a string, since many readers of JSON round numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Big(pub u64);

impl TryFrom<Value> for Big {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let whole = || value.as_u64().ok_or(format!("{value} is no unsigned 64-bit integer"));
        value.as_str().map_or_else(whole, number).map(Self)
    }
}

impl From<Big> for String {
    fn from(big: Big) -> Self {
        format!("{:#x}", big.0)
    }
}

/// A build id, in hex with dashes anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Uuid(pub Vec<u8>);

impl TryFrom<String> for Uuid {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text.replace('-', "")).map(Self)
    }
}

impl From<Uuid> for String {
    fn from(uuid: Uuid) -> Self {
        hex::encode_upper(uuid.0)
    }
}

impl Description {
    /// Reads the JSON, and checks the rules between its fields. An error names the field at fault.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        // What comes before the brace is a title. Its lines still count in an error.
        let mut text = ptrail_capture::text::decode(bytes);
        let title = text.by_ref().bytes().map_while(Result::ok).take_while(|&byte| byte != b'{');
        let title = io::repeat(b'\n').take(title.filter(|&byte| byte == b'\n').count() as u64);
        let mut json = serde_json::Deserializer::from_reader(title.chain(&b"{"[..]).chain(text));
        let description: Self =
            serde_path_to_error::deserialize(&mut json).map_err(|e| e.to_string())?;
        json.end().map_err(|error| error.to_string())?;
        description.check().map(|()| description)
    }

    fn check(&self) -> Result<(), String> {
        let processes = self.processes.as_deref().unwrap_or_default();
        let (has_cpus, has_kernel) = (self.cpus.is_some(), self.kernel.is_some());
        let clock = self.tsc_perf_zero_conversion.as_ref();
        let broken = [
            (
                has_kernel && !processes.is_empty(),
                "processes: must be empty or absent with `kernel`",
            ),
            (has_kernel && !has_cpus, "cpus: is required with `kernel`"),
            (!has_kernel && self.processes.is_none(), "processes: is required without `kernel`"),
            (has_cpus && clock.is_none(), "tscPerfZeroConversion: is required with `cpus`"),
            (
                clock.is_some_and(|it| it.time_shift > 63),
                "tscPerfZeroConversion.timeShift: is over 63",
            ),
        ];
        if let Some((_, rule)) = broken.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(rule.into());
        }
        for (p, process) in processes.iter().enumerate().filter(|_| has_cpus) {
            if let Some(t) = process.threads.iter().position(|it| it.ipt_trace.is_some()) {
                return Err(format!(
                    "processes[{p}].threads[{t}].iptTrace: cannot be given with `cpus`"
                ));
            }
        }
        Ok(())
    }
}
