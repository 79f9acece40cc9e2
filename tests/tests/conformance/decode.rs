//! Each of our decoders over a vector, driven as libipt's tools drive theirs.

use std::ops::ControlFlow;

use ptrail::Budget;
use ptrail::cpu::AddressSpace;
use ptrail::event::{self, Event, Kind, Place};
use ptrail::flow::{self, Block, Detail, Gap, Reason, Recovery, Sink};
use ptrail::image::{Code, Section, Sections};
use ptrail::packet::{self, Located, Parser, SyncTo};
use serde_json::{Value, json};

use crate::schema::{self, hex, merge};
use crate::vector::Vector;

pub fn located(vector: &Vector) -> Vec<Located> {
    let errata = vector.config.events.errata;
    if vector.json["options"]["no_sync"] == true {
        let (mut parser, mut offset) = (Parser::new(errata), 0);
        return std::iter::from_fn(|| {
            let (packet, size) = parser.parse(&vector.trace[offset..]).ok()?;
            offset += size;
            Some(Located { offset: (offset - size) as u64, size, packet: Ok(packet) })
        })
        .collect();
    }
    let mut decoder = packet::Decoder::new(&vector.trace[..], errata);
    Budget::finish(|budget| decoder.sync(SyncTo::Next, budget));
    decoder.collect()
}

pub fn packets(vector: &Vector) -> Vec<Value> {
    let item = |Located { offset, size, packet }| match packet {
        Ok(packet) => merge(schema::packet(packet), json!({"offset": offset, "size": size})),
        Err(error) => {
            let error = schema::error(Reason::Trace(event::Error::Packet(error)));
            merge(error, json!({"offset": offset}))
        }
    };
    located(vector).into_iter().map(item).collect()
}

/// Items in the vectors' schema, with a `sync` for the first PSB after the start or an error.
struct List {
    items: Vec<Value>,
    in_sync: bool,
}

impl List {
    fn event(&mut self, event: &Event) {
        if matches!(event.kind, Kind::Sync { .. }) && !std::mem::replace(&mut self.in_sync, true) {
            self.items.push(json!({"type": "sync", "offset": event.offset}));
        }
        self.items.extend(schema::event(event));
    }
}

pub fn events(vector: &Vector) -> Vec<Value> {
    let mut decoder = event::Decoder::new(&vector.trace[..], &vector.config.events);
    let mut list = List { items: Vec::new(), in_sync: false };
    Budget::finish(|budget| decoder.sync(SyncTo::Next, budget));
    while let Some(event) = decoder.next() {
        list.event(&event);
        if let Kind::Error(_) = event.kind {
            list.in_sync = false;
            Budget::finish(|budget| decoder.sync(SyncTo::Next, budget));
        }
    }
    list.items
}

struct Flow<'a> {
    list: List,
    code: Sections<'a>,
    recovery: Recovery,
    blocks: Vec<Block>,
    /// How many items and blocks there are without those inferred past the last packet.
    proven: (usize, usize),
}

impl Flow<'_> {
    fn prove(&mut self) -> ControlFlow<()> {
        self.proven = (self.list.items.len(), self.blocks.len());
        ControlFlow::Continue(())
    }
}

impl Sink for Flow<'_> {
    fn block(&mut self, block: &Block, detail: Detail<'_>) -> ControlFlow<()> {
        self.blocks.push(*block);
        for instruction in detail.instructions {
            let byte = |at| {
                let mut byte = [0];
                self.code.read(&AddressSpace::default(), at, &mut byte);
                format!("{:02x}", byte[0])
            };
            self.list.items.push(json!({
                "type": "insn", "ip": hex(instruction.ip), "size": instruction.length,
                "class": schema::class(instruction.class), "mode": block.mode.bits(),
                "speculative": block.speculative,
                "bytes": (instruction.ip..instruction.end()).map(byte).collect::<String>(),
            }));
        }
        if block.inferred { ControlFlow::Continue(()) } else { self.prove() }
    }

    fn event(&mut self, event: &Event) -> ControlFlow<()> {
        self.list.event(event);
        self.prove()
    }

    fn gap(&mut self, gap: &Gap) -> ControlFlow<()> {
        if let Reason::Overflow { resume: ip } = gap.reason {
            let (kind, place, Gap { offset, time, .. }) = (Kind::Overflow, Place::Here, *gap);
            return self.event(&Event { kind, ip, place, status: false, offset, time });
        }
        // For errors in the trace itself, libipt's tool prints an address left over from before.
        let in_trace = matches!(gap.reason, Reason::Trace(_));
        let ip = hex(gap.ip.filter(|_| !in_trace));
        self.list.items.push(merge(schema::error(gap.reason), json!({"ip": ip})));
        self.list.in_sync &= self.recovery == Recovery::NextIp && !in_trace;
        self.prove()
    }
}

/// The instructions, events and errors, and the blocks.
pub fn flow(vector: &Vector) -> (Vec<Value>, Vec<Block>) {
    let sections: Vec<_> =
        vector.image.iter().map(|(at, bytes)| Section::new(*at, bytes)).collect();
    let (code, config) = (Sections::new(&sections), &vector.config);
    let mut arena = Box::new_uninit_slice(1 << 16);
    let mut decoder = flow::Decoder::init(&mut arena, config, &vector.trace[..], code).unwrap();
    let list = List { items: Vec::new(), in_sync: false };
    let mut flow =
        Flow { list, code, recovery: config.recovery, blocks: Vec::new(), proven: (0, 0) };
    Budget::finish(|budget| decoder.sync(SyncTo::Next, budget));
    assert_eq!(decoder.run(&mut flow, &mut Budget::unlimited()), flow::Progress::End);
    flow.list.items.truncate(flow.proven.0);
    flow.blocks.truncate(flow.proven.1);
    (flow.list.items, flow.blocks)
}
