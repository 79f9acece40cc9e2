//! The address filters, which perf may state as places in files.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use crate::input::address_filters;
use crate::input::values::number;
use crate::recording::{Module, Recording};

/// `ACTION START/SIZE[@FILE]`.
struct Filter<'a> {
    stops: bool,
    start: u64,
    size: u64,
    file: Option<&'a str>,
}

/// Gives each stream the ranges of `text`, if they were the same for all that it traced.
pub fn apply(text: &str, recording: &mut Recording) {
    let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let filters = std::iter::from_fn(|| Some(Filter::parse(words.next()?, words.next())));
    // A processor has four ranges.
    let Some(filters) = filters.take(5).collect::<Option<Vec<_>>>() else {
        return recording.notes.push(format!("cannot read the address filter '{text}'"));
    };
    let is_filtered = |module: &&Module| filters.iter().any(|it| it.file == Some(&module.path));
    let mut modules: HashMap<_, Vec<_>> = HashMap::new();
    for module in recording.image.modules.iter().filter(is_filtered) {
        modules.entry(module.scope.pid).or_default().push(module);
    }
    // Each sample is a stream, so many have the same processes.
    let mut known = HashMap::new();
    for stream in recording.streams.iter_mut().filter(|_| !filters.is_empty()) {
        let pids: BTreeSet<_> = stream.threads().map(|it| it.pid).chain(stream.pid).collect();
        stream.config.filters = *known.entry(pids).or_insert_with_key(|pids| {
            let own = || pids.iter().filter_map(|pid| modules.get(&Some(*pid))).flatten().copied();
            let ranges = |stops| -> Option<Vec<_>> {
                filters.iter().filter(|it| it.stops == stops).map(|it| it.range(own())).collect()
            };
            let set = ranges(false).zip(ranges(true));
            set.and_then(|(filter, stop)| address_filters(&filter, &stop).ok()).unwrap_or_default()
        });
    }
}

impl<'a> Filter<'a> {
    fn parse(action: &str, place: Option<&'a str>) -> Option<Self> {
        let stops = match action {
            "filter" => false,
            "stop" | "tracestop" => true,
            _ => return None,
        };
        let (range, file) = place?.split_once('@').map_or((place?, None), |(a, b)| (a, Some(b)));
        let (start, size) = range.split_once('/')?;
        Some(Self { stops, start: number(start).ok()?, size: number(size).ok()?, file })
    }

    /// Its addresses, if `modules` have them in just one place.
    fn range<'m>(&self, modules: impl Iterator<Item = &'m Module>) -> Option<RangeInclusive<u64>> {
        let of_file = modules.filter(|module| self.file == Some(&module.path));
        let mut places = of_file.filter_map(|module| {
            let offset = module.file_offset?;
            let meets = self.start < offset.saturating_add(module.size)
                && offset < self.start.saturating_add(self.size);
            meets.then(|| module.address.wrapping_sub(offset).wrapping_add(self.start))
        });
        let first = if self.file.is_some() { places.next()? } else { self.start };
        let last = first.checked_add(self.size.checked_sub(1)?)?;
        places.all(|other| other == first).then_some(first..=last)
    }
}
