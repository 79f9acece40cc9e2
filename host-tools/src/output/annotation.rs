//! What the host adds to the core's reports: names, source lines, instruction text and colour.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::io;

use clap::ColorChoice;
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::image::Section;
use ptrail::view::{Annotate, Role, Switch, Thread};

use super::Listing;
use super::source::Sources;
use crate::recording::{Location, Origin, Recording, Source, Stream};

/// The flag for colour.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct ColorFlag {
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl ColorFlag {
    /// Whether standard output is to have colour.
    pub fn is_on(self) -> bool {
        match self.color {
            ColorChoice::Auto => {
                anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
            }
            choice => choice == ColorChoice::Always,
        }
    }
}

/// Annotates the reports on one recording.
pub struct Annotation<'a> {
    recording: &'a Recording,
    listing: RefCell<Listing<'a>>,
    sources: Sources<'a>,
    color: bool,
    pid: Cell<Option<u32>>,
    /// The switches by which the process follows the time, the thread that they have running, and
    /// the one last named in each lane.
    switches: Cell<&'a [Switch]>,
    thread: Cell<Option<Thread>>,
    named: RefCell<BTreeMap<u32, Option<Thread>>>,
    lane: Cell<u32>,
    time: Cell<u64>,
    /// The source lines last shown, which are not repeated.
    shown: RefCell<Vec<String>>,
}

impl<'a> Annotation<'a> {
    /// The annotation of a recording, given the sections of its image.
    pub fn new(recording: &'a Recording, sections: &'a [Section<'a>], color: bool) -> Self {
        Self {
            recording,
            listing: Listing::new(recording, sections).into(),
            sources: Sources::new(&recording.binaries),
            color,
            pid: None.into(),
            switches: Cell::default(),
            thread: None.into(),
            named: RefCell::default(),
            lane: 0.into(),
            time: u64::MAX.into(),
            shown: RefCell::default(),
        }
    }

    /// What follows is about `origin`.
    pub fn enter(&self, origin: Origin<'_>) {
        self.pid.set(origin.pid());
        self.switches.take();
        self.time.set(u64::MAX);
        self.shown.take();
    }

    /// What follows is about `stream`, whichever threads ran in it. Each is named where it begins.
    pub fn enter_stream(&self, stream: &'a Stream) {
        self.shown.take();
        self.named.take();
        self.turn_to_stream(stream);
        self.turn_to(None, None);
    }

    fn turn_to_stream(&self, stream: &'a Stream) {
        self.pid.set(stream.pid);
        self.switches.set(&stream.switches);
        self.lane.set(Self::lane_of(stream));
    }

    /// The number of a stream's lane in a timeline.
    pub fn lane_of(stream: &Stream) -> u32 {
        match stream.source {
            Some(Source::Cpu(number) | Source::Thread(number)) => number,
            None => stream.id.unwrap_or(0),
        }
    }

    /// The symbol that holds `address`.
    pub fn locate(&self, space: &AddressSpace, address: u64) -> Option<Location<'a>> {
        self.recording.symbols.anywhere().at(self.pid.get(), space, self.time.get()).locate(address)
    }

    /// The place of `address` in the source, with a line more for each function inlined there.
    pub fn source(&self, space: &AddressSpace, address: u64) -> Vec<String> {
        self.sources.lines(self.pid.get(), space, self.time.get(), address)
    }

    /// `text` in the colour of `role`.
    pub fn painted(&self, role: Role, text: impl Display) -> String {
        format!("{}{text}{}", self.paint(role), self.paint(Role::Plain))
    }
}

impl Annotate for Annotation<'_> {
    fn turn_to(&self, lane: Option<u32>, time: Option<u64>) {
        let mut streams = self.recording.streams.iter();
        if let Some(stream) = lane.and_then(|lane| streams.find(|it| Self::lane_of(it) == lane)) {
            self.turn_to_stream(stream);
        }
        self.time.set(time.unwrap_or(u64::MAX));
        if !self.switches.get().is_empty() {
            self.thread.set(Switch::at(self.switches.get(), self.time.get()).0);
            self.pid.set(self.thread.get().map(|thread| thread.pid));
        }
    }

    fn lane(&self) -> &str {
        match self.recording.streams.first().and_then(|stream| stream.source) {
            Some(Source::Thread(_)) => "tid",
            _ => "cpu",
        }
    }

    fn symbol(&self, out: &mut dyn Write, space: &AddressSpace, address: u64) -> fmt::Result {
        self.locate(space, address).map_or(Ok(()), |location| write!(out, "{location}"))
    }

    fn instruction(
        &self,
        out: &mut dyn Write,
        space: &AddressSpace,
        mode: Mode,
        ip: u64,
    ) -> fmt::Result {
        let mut listing = self.listing.borrow_mut();
        listing.turn_to(self.pid.get(), space, Some(self.time.get()));
        out.write_str(&listing.disassemble_at(ip, space, mode).unwrap_or_default())
    }

    fn notes(
        &self,
        space: &AddressSpace,
        address: u64,
        line: &mut dyn FnMut(&dyn Display) -> fmt::Result,
    ) -> fmt::Result {
        let thread = self.thread.get();
        if !self.switches.get().is_empty()
            && self.named.borrow_mut().insert(self.lane.get(), thread) != Some(thread)
        {
            line(&format_args!("from here: {}", self.recording.thread_title(thread)))?;
        }
        let source = self.source(space, address);
        if self.shown.replace(source.clone()) == source {
            return Ok(());
        }
        source.iter().try_for_each(|text| line(text))
    }

    fn paint(&self, role: Role) -> &str {
        match role {
            _ if !self.color => "",
            Role::Plain => "\x1b[0m",
            Role::Heading => "\x1b[1m",
            Role::Aside => "\x1b[2m",
            Role::Symbol => "\x1b[36m",
            Role::Event => "\x1b[33m",
            Role::Alarm => "\x1b[1;31m",
        }
    }
}
