//! A back end that fails on request, and panics if the collector breaks its side of the contract.

use std::collections::HashMap;
use std::task::Poll;

use ptrail::buffer::{Ending, Fault, Stall, Trace};
use ptrail::collect::{Backend, Settings, Target};
use ptrail::cpu::{Model, WallClock};
use ptrail::view::Switch;

#[derive(Default)]
pub struct Fake {
    pub threads: Vec<u32>,
    pub cpus: u32,
    pub clock: Option<WallClock>,
    pub is_absent: bool,
    pub refuses_open: Option<Target>,
    pub refuses_resume: Option<Target>,
    /// The settings of each open target, and whether it is tracing.
    pub open: HashMap<Target, (Settings, bool)>,
    /// Every target's trace. An empty piece is a hole.
    pub trace: Vec<Vec<u8>>,
    pub switches: Vec<Switch>,
}

impl Backend for Fake {
    type Error = &'static str;

    fn support(&mut self) -> Result<(), Self::Error> {
        if self.is_absent { Err("no PT here") } else { Ok(()) }
    }

    fn threads(&self) -> impl Iterator<Item = u32> {
        self.threads.iter().copied()
    }

    fn cpus(&self) -> impl Iterator<Item = u32> {
        0..self.cpus
    }

    fn model(&self) -> Model {
        Model { family: 6, model: 85, stepping: 4 }
    }

    fn psb_periods(&self) -> u16 {
        0b1011
    }

    fn wall_clock(&self) -> Option<WallClock> {
        self.clock
    }

    fn filters_by_cgroup(&self) -> bool {
        self.open.values().all(|(settings, _)| settings.cgroup)
    }

    fn open(&mut self, target: Target, settings: &Settings) -> Result<(), Self::Error> {
        if self.refuses_open == Some(target) {
            return Err("no permission");
        }
        assert!(self.open.insert(target, (*settings, false)).is_none());
        Ok(())
    }

    fn resume(&mut self, target: Target) -> Result<(), Self::Error> {
        if self.refuses_resume == Some(target) {
            return Err("busy");
        }
        self.open.get_mut(&target).unwrap().1 = true;
        Ok(())
    }

    fn pause(&mut self, target: Target) {
        self.open.get_mut(&target).unwrap().1 = false;
    }

    fn close(&mut self, target: Target) {
        self.open.remove(&target).unwrap();
    }

    fn trace(&mut self, target: Target) -> Result<impl Trace, Self::Error> {
        assert!(!self.open[&target].1);
        Ok(Holed { pieces: &self.trace, current: &[] })
    }

    fn switches(&mut self, cpu: u32) -> impl Iterator<Item = Switch> {
        assert!(!self.open[&Target::Cpu(cpu)].1);
        self.switches.iter().copied()
    }
}

struct Holed<'a> {
    pieces: &'a [Vec<u8>],
    current: &'a [u8],
}

impl Trace for Holed<'_> {
    fn size(&mut self) -> Poll<u64> {
        Poll::Ready(self.pieces.iter().map(|piece| piece.len().max(1) as u64).sum())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, Stall> {
        let mut start = 0;
        for piece in self.pieces {
            let end = start + piece.len().max(1) as u64;
            if offset < end {
                self.current = piece;
                let hole = Stall::Lost { fault: Fault::NotCaptured, resume: end };
                return if piece.is_empty() { Err(hole) } else { Ok(start) };
            }
            start = end;
        }
        Err(Stall::End(Ending::Complete))
    }

    fn segment(&self) -> &[u8] {
        self.current
    }
}
