//! The JSON that lists what is traced, and the size of each piece of data.

use core::fmt::{self, Write};

use super::data::Data;
use super::reply::{Sink, Text};
use crate::collect::{Backend, Collector, Refusal, Target};

pub fn write<B: Backend, const N: usize>(
    collector: &mut Collector<B, N>,
    out: Sink<'_>,
) -> Result<(), Refusal<B::Error>> {
    let json = &mut Json(Text(out));
    json.put(format_args!(r#"{{"processBinaryData":"#));
    json.data(collector, &[Data::CpuInfo])?;
    json.put(format_args!(r#","tracedThreads":["#));
    if collector.is_per_cpu() {
        for (index, id) in collector.backend().threads().enumerate() {
            json.put(format_args!(r#"{}{{"tid":{id},"binaryData":[]}}"#, comma(index)));
        }
        json.put(format_args!(r#"],"cpus":["#));
    }
    for index in 0..N {
        let Some(target) = collector.targets().nth(index) else { break };
        let (key, id, data): (_, _, &[_]) = match target {
            Target::Thread(id) => ("tid", id, &[Data::Trace(target)]),
            Target::Cpu(id) => ("id", id, &[Data::Trace(target), Data::Switches(id)]),
        };
        json.put(format_args!(r#"{}{{"{key}":{id},"binaryData":"#, comma(index)));
        json.data(collector, data)?;
        json.put(format_args!("}}"));
    }
    json.put(format_args!("]"));
    if let Some(clock) = collector.backend().wall_clock() {
        // The zero is a string, since it may fit neither a double nor a signed number.
        json.put(format_args!(
            r#","tscPerfZeroConversion":{{"timeMult":{},"timeShift":{},"timeZero":"{}"}}"#,
            clock.mult, clock.shift, clock.zero
        ));
    }
    let cgroup = collector.is_per_cpu() && collector.backend().filters_by_cgroup();
    json.put(format_args!(r#","usingCgroupFiltering":{cgroup}}}"#));
    Ok(())
}

struct Json<'a>(Text<'a>);

impl Json<'_> {
    fn put(&mut self, text: fmt::Arguments<'_>) {
        let _never_fails = self.0.write_fmt(text);
    }

    fn data<B: Backend, const N: usize>(
        &mut self,
        collector: &mut Collector<B, N>,
        list: &[Data],
    ) -> Result<(), Refusal<B::Error>> {
        self.put(format_args!("["));
        for (index, data) in list.iter().enumerate() {
            let (kind, mut size) = (data.kind(), 0_u64);
            data.write(collector, &mut |bytes| size = size.saturating_add(bytes.len() as u64))?;
            self.put(format_args!(r#"{}{{"kind":"{kind}","size":{size}}}"#, comma(index)));
        }
        self.put(format_args!("]"));
        Ok(())
    }
}

const fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}
