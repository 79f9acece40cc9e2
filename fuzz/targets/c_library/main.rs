//! Any calls of `ptrail.h` that its contract allows, with null, misaligned and mistaken handles too.

#![no_main]

mod callbacks;
mod control;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use callbacks::World;
use libfuzzer_sys::fuzz_target;
use ptrail::buffer::bts::Area;
use ptrail::cpu::{Control, Output, SavedState};
use ptrail::view::Edge;
use ptrail_ffi::bts::{Bts, ptrail_decoder_init_bts};
use ptrail_ffi::coverage::*;
use ptrail_ffi::decoder::*;
use ptrail_ffi::export::*;
use ptrail_ffi::input::Input;
use ptrail_ffi::outcome::Outcome;
use ptrail_ffi::tail::*;
use ptrail_fuzz::{Choices, Scene};

fuzz_target!(|input: &[u8]| {
    let Some(scene) = Scene::read(input) else { return };
    let choices = &mut Choices::new(scene.choices);
    let world = World::new(&scene);
    let mut caller = Caller::new(&world, choices);
    // SAFETY: all pointers are null, misaligned or valid, and each buffer outlives its object.
    unsafe {
        caller.begin(choices);
        while choices.remain() {
            caller.call(choices);
        }
        control::calls(&mut Choices::new(scene.choices));
    }
});

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Decoder,
    Tail,
    Export,
    Coverage,
}

const KINDS: [Kind; 4] = [Kind::Decoder, Kind::Tail, Kind::Export, Kind::Coverage];

struct Caller<'a> {
    world: &'a World<'a>,
    state: Box<SavedState>,
    /// The newest object of each kind, which may have ended.
    handles: [*mut c_void; 4],
    buffers: Vec<Vec<u64>>,
    edges: Vec<Vec<Edge>>,
    /// Whether a tail is at work on the decoder, which then takes no other call.
    is_tailing: bool,
}

impl<'a> Caller<'a> {
    fn new(world: &'a World<'a>, choices: &mut Choices) -> Self {
        let mut state = Box::<SavedState>::default();
        state.control = Control::from_bits_retain(choices.any());
        let mask = (world.scene.trace.len().next_power_of_two() - 1) as u32;
        state.set_output(Output::Range { base: 0, mask, offset: world.scene.trace.len() as u32 });
        let (buffers, edges) = Default::default();
        Self { world, state, handles: [null_mut(); 4], buffers, edges, is_tailing: false }
    }

    /// Mostly the handle of that kind.
    fn handle<T>(&self, kind: Kind, choices: &mut Choices) -> *mut T {
        let right = self.handles[kind as usize];
        match choices.up_to(63) {
            63 => null_mut(),
            62 => right.wrapping_byte_add(1).cast(),
            61 => self.handles[(kind as usize + 1) % KINDS.len()].cast(),
            _ => right.cast(),
        }
    }

    fn input(&self, choices: &mut Choices) -> (Input, Bts) {
        let (trace, mode) = (self.world.scene.trace, choices.up_to(7));
        let position = if mode == 7 { choices.up_to(trace.len() + 1) } else { 0 };
        let input = Input {
            state: if mode < 2 { null() } else { &*self.state },
            memory: self.world.memory(mode == 6),
            bytes: trace.as_ptr(),
            size: trace.len(),
            write_position: position,
            wrap: if mode < 6 { 0 } else { choices.up_to(3) as u8 },
        };
        let area = Area { base: 0, index: position as u64, maximum: trace.len() as u64 };
        // `ptrail_bts_layout` numbers the layouts otherwise than a capture does.
        let layout = *[0, 1, 0, 2].get(usize::from(self.world.scene.format.0)).unwrap_or(&3);
        (input, Bts { area, traced: [0; 2], layout })
    }

    fn is_bts(&self) -> bool {
        self.world.scene.format.0 != 0
    }

    unsafe fn begin(&mut self, choices: &mut Choices) {
        KINDS.into_iter().for_each(|kind| unsafe { self.init(kind, choices) });
    }

    unsafe fn init(&mut self, kind: Kind, choices: &mut Choices) {
        let sizes =
            [ptrail_decoder_size, ptrail_tail_size, ptrail_export_size, ptrail_coverage_size];
        let size = sizes[kind as usize](choices.up_to(255)) - choices.pick(&[0, 0, 0, 8]);
        self.buffers.push(vec![0xa5a5_a5a5_a5a5_a5a5; size.div_ceil(8)]);
        let buffer = self.buffers.last_mut().unwrap().as_mut_ptr().cast();
        let ((input, bts), code) = (self.input(choices), self.world.code(choices.any()));
        let handle = &raw mut self.handles[kind as usize];
        unsafe {
            match kind {
                Kind::Decoder if self.is_bts() => {
                    ptrail_decoder_init_bts(buffer, size, &input, &bts, &code, handle.cast())
                }
                Kind::Decoder => ptrail_decoder_init(buffer, size, &input, &code, handle.cast()),
                Kind::Tail => {
                    let (has_fault, unfolded) = choices.any();
                    let (fault, limit) =
                        (self.world.scene.address(choices), choices.pick(&[0, 99]));
                    let unit = choices.up_to(3) as u8;
                    let options = TailOptions { fault, limit, has_fault, unfolded, unit };
                    ptrail_tail_init(buffer, size, &options, handle.cast())
                }
                Kind::Export => {
                    let limit = choices.pick(&[0, 0, 20, 300, 2000]);
                    let output = self.world.output(limit, choices.any());
                    ptrail_export_init(
                        buffer,
                        size,
                        &output,
                        &code,
                        c"fuzz".as_ptr(),
                        handle.cast(),
                    )
                }
                Kind::Coverage => {
                    let count = choices.up_to(255);
                    self.edges.push(vec![Edge::default(); count]);
                    let edges = self.edges.last_mut().unwrap().as_mut_ptr();
                    let counters = match choices.any() {
                        false => Counters { bitmap: null_mut(), edges, size: count },
                        true => Counters {
                            bitmap: edges.cast(),
                            edges,
                            size: count * size_of::<Edge>(),
                        },
                    };
                    ptrail_coverage_init(buffer, size, &input, &code, &counters, handle.cast())
                }
            };
        }
    }

    unsafe fn call(&mut self, choices: &mut Choices) {
        let (budget, call) = (choices.pick(&[0, 0, 1, 100, 1000]), choices.up_to(23));
        let kind = if self.is_tailing { Kind::Tail } else { KINDS[call % KINDS.len()] };
        unsafe {
            match kind {
                _ if call < 4 && !self.is_tailing => self.init(kind, choices),
                Kind::Decoder => _ = self.call_decoder(budget, choices),
                Kind::Tail => _ = self.call_tail(budget, choices),
                Kind::Export => _ = self.call_export(budget, choices),
                Kind::Coverage => _ = self.call_coverage(budget, choices),
            }
        }
    }

    unsafe fn call_decoder(&mut self, budget: u64, choices: &mut Choices) -> Outcome {
        let decoder = self.handle(Kind::Decoder, choices);
        let (mut blocks, mut batch) =
            (Vec::with_capacity(choices.up_to(31)), MaybeUninit::uninit());
        let (start, capacity) = (blocks.as_mut_ptr(), blocks.capacity());
        unsafe {
            match choices.up_to(15) {
                15 => ptrail_decoder_deinit(decoder),
                14 => ptrail_decoder_rewind(decoder),
                _ => {
                    let outcome =
                        ptrail_decode(decoder, start, capacity, batch.as_mut_ptr(), budget);
                    blocks.set_len(batch.assume_init().count);
                    assert!(blocks.iter().all(|block| block.count > 0));
                    outcome
                }
            }
        }
    }

    unsafe fn call_tail(&mut self, budget: u64, choices: &mut Choices) -> Outcome {
        let (tail, decoder) =
            (self.handle(Kind::Tail, choices), self.handle(Kind::Decoder, choices));
        unsafe {
            let outcome = match choices.up_to(15) {
                15 => ptrail_tail_deinit(tail),
                10.. => return ptrail_tail_report(tail, Some(callbacks::print), null_mut()),
                _ => ptrail_tail_run(tail, decoder, budget),
            };
            self.is_tailing = outcome == Outcome::More || self.is_tailing && outcome != Outcome::Ok;
            outcome
        }
    }

    unsafe fn call_export(&mut self, budget: u64, choices: &mut Choices) -> Outcome {
        let (export, (input, bts)) = (self.handle(Kind::Export, choices), self.input(choices));
        let (cpu, unflushed, emulated) = (self.world.next_cpu(), choices.any(), true);
        let stream = Stream { input, allowance: choices.pick(&[0, 500]), cpu, unflushed, emulated };
        unsafe {
            match choices.up_to(15) {
                15 => ptrail_export_deinit(export),
                14 => {
                    let (message, (trigger, has_vector)) = (c"\xff".as_ptr(), choices.any());
                    let ip = ptrail_export_room(export);
                    ptrail_export_reason(
                        export,
                        &Reason { message, ip, vector: 14, cpu, trigger, has_vector },
                    )
                }
                9.. if self.is_bts() => ptrail_export_stream_bts(export, &stream, &bts),
                9.. => ptrail_export_stream(export, &stream),
                _ => ptrail_export_run(export, budget),
            }
        }
    }

    unsafe fn call_coverage(&mut self, budget: u64, choices: &mut Choices) -> Outcome {
        let coverage = self.handle(Kind::Coverage, choices);
        unsafe {
            match choices.up_to(15) {
                15 => ptrail_coverage_deinit(coverage),
                14 => ptrail_coverage_reset(coverage),
                13 => ptrail_coverage_flush(coverage),
                8.. => ptrail_coverage_restart(coverage, &self.input(choices).0),
                _ => ptrail_coverage_run(coverage, &mut Missing { gaps: 0, left_out: 0 }, budget),
            }
        }
    }
}
