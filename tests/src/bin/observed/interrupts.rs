//! Compares the transfers in the traces with QEMU's `-d int` log.

use anyhow::{Context, Result, ensure};

use crate::history::{History, is_kernel};

/// Fails unless the log and the traces have the same sources, each CPU's in the same order.
pub fn compare(log: &str, histories: &[History]) -> Result<()> {
    let entries = log.lines().filter(|line| line.contains(": v="));
    let mut logged = entries.map(source).collect::<Result<Vec<_>>>()?;
    logged.drain(..before_kernel(&logged));

    let mut traced = Vec::new();
    for (number, history) in histories.iter().enumerate() {
        // The last FUP is where tracing stopped.
        let sources = history.transfers.split_last().map_or(&[][..], |(_, sources)| sources);
        let sources = &sources[before_kernel(sources)..];
        let mut rest = logged.iter();
        let unlogged = sources.iter().find(|source| !rest.any(|logged| logged == *source));
        ensure!(unlogged.is_none(), "stream {number}: {unlogged:x?} is out of the log's order");
        traced.extend_from_slice(sources);
    }
    ensure!(traced.len() == logged.len(), "{} were traced, {} logged", traced.len(), logged.len());
    traced.sort_unstable();
    logged.sort_unstable();
    ensure!(traced == logged, "the sources differ");
    Ok(())
}

/// How many of the first `sources` are the firmware's or the boot loader's.
fn before_kernel(sources: &[u64]) -> usize {
    sources.iter().take_while(|source| !is_kernel(**source)).count()
}

fn source(entry: &str) -> Result<u64> {
    let address = entry.split(' ').find_map(|word| word.strip_prefix("pc="));
    u64::from_str_radix(address.unwrap_or_default(), 16).with_context(|| entry.to_owned())
}
