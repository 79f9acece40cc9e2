//! The text that depends on an address, made once for each.

use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use ptrail::cpu::{AddressSpace, Mode};
use ptrail::view::Thread;
use ptrail::x86;
use rustc_hash::FxHashMap;

use super::fields::Fields;
use super::sample::Flags;
use crate::message::printable;
use crate::output::{Append, Rendered};
use crate::recording::{Placement, Symbol, Symbols, Viewpoint, is_kernel, shown_name};

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel.kallsyms]";

/// Where a sample was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Setting {
    pub stream: usize,
    pub cpu: Option<u32>,
    pub thread: Option<Thread>,
    pub pid: Option<u32>,
    pub space: AddressSpace,
    pub mode: Mode,
}

/// The ways in which an address is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Place(Fields),
    Frame(Fields),
    File,
    Instruction(Fields, Mode),
    Flags(Flags, Mode),
}

#[derive(Debug)]
pub(super) struct Places<'a> {
    pub viewpoint: Viewpoint<'a>,
    /// The viewpoint's number.
    pub number: u32,
    pub mode: Mode,
    /// Whether code in the kernel's half that belongs to no file is the kernel's own.
    has_kernel: bool,
    stubs: FxHashMap<&'a Path, Option<Symbols>>,
    texts: Rendered<(u32, u64, Form)>,
    branches: Rendered<(u64, u64, u32)>,
}

impl<'a> Places<'a> {
    pub fn new(viewpoint: Viewpoint<'a>, has_kernel: bool) -> Self {
        let (stubs, texts, branches) = Default::default();
        Self { viewpoint, number: 0, mode: Mode::Bits64, has_kernel, stubs, texts, branches }
    }

    /// The address, with its symbol and its file as `fields` say.
    #[inline]
    pub fn place(&mut self, address: u64, fields: Fields) -> &[u8] {
        self.text(address, Form::Place(fields))
    }

    /// Both ends of a branch, with one search. The `fields` must always be the same.
    #[inline]
    pub fn branch(&mut self, from: u64, to: u64, fields: Fields) -> &[u8] {
        let Self { viewpoint, has_kernel, stubs, texts, number, .. } = self;
        self.branches.get((from, to, *number), |out| {
            for (lead, address) in [(" ", from), (" => ", to)] {
                let form = Form::Place(fields);
                let render = |out: &mut _| {
                    Site::new(viewpoint, stubs, *has_kernel, address).render(form, out)
                };
                out.text(lead).extend_from_slice(texts.get((*number, address, form), render));
            }
        })
    }

    /// The same as [`place`](Self::place) in a call chain, where user code is shown by its offset in the file.
    pub fn frame(&mut self, address: u64, fields: Fields) -> &[u8] {
        self.text(address, Form::Frame(fields))
    }

    /// The name of the file, in brackets.
    pub fn file(&mut self, address: u64) -> &[u8] {
        self.text(address, Form::File)
    }

    /// The fields `insnlen` and `insn`.
    pub fn instruction(&mut self, address: u64, fields: Fields) -> &[u8] {
        self.text(address, Form::Instruction(fields, self.mode))
    }

    /// The field `flags`, of a sample at `address`.
    pub fn flags(&mut self, address: u64, flags: Flags) -> &[u8] {
        self.text(if flags.is_far() { address } else { 0 }, Form::Flags(flags, self.mode))
    }

    #[inline]
    fn text(&mut self, address: u64, form: Form) -> &[u8] {
        let Self { viewpoint, has_kernel, stubs, .. } = self;
        self.texts.get((self.number, address, form), |out| {
            Site::new(viewpoint, stubs, *has_kernel, address).render(form, out);
        })
    }
}

struct Site<'v, 'a> {
    viewpoint: &'v mut Viewpoint<'a>,
    stubs: &'v mut FxHashMap<&'a Path, Option<Symbols>>,
    has_kernel: bool,
    address: u64,
    placement: Option<usize>,
}

impl<'v, 'a> Site<'v, 'a> {
    fn new(
        viewpoint: &'v mut Viewpoint<'a>,
        stubs: &'v mut FxHashMap<&'a Path, Option<Symbols>>,
        has_kernel: bool,
        address: u64,
    ) -> Self {
        Self { placement: viewpoint.placement(address), viewpoint, stubs, has_kernel, address }
    }

    #[inline(never)]
    fn render(&mut self, form: Form, out: &mut Vec<u8>) {
        match form {
            Form::Place(fields) => self.place(self.address, fields, out),
            Form::Frame(fields) => {
                let file = self.placement().filter(|_| !is_kernel(self.address));
                let shown = file.map_or(self.address, |file| file.offset_of(self.address));
                self.place(shown, fields, out);
            }
            Form::File => self.file(out),
            Form::Instruction(fields, mode) => self.instruction(fields, mode, out),
            Form::Flags(flags, mode) => self.flags(flags, mode, out),
        }
    }

    fn placement(&self) -> Option<&Placement<'a>> {
        self.placement.map(|index| &self.viewpoint.placements[index])
    }

    /// The symbol, and the offset in it.
    fn symbol(&mut self) -> Option<(&Symbol, u64)> {
        if let found @ Some(_) = self.viewpoint.names().symbol(self.address) {
            return found;
        }
        let (path, at) =
            self.placement().and_then(|it| Some((it.original?, it.offset_of(self.address))))?;
        let stubs = self.stubs.entry(path).or_insert_with(|| super::stubs::stubs(path)).as_ref()?;
        stubs.anywhere().symbol(at)
    }

    fn place(&mut self, shown: u64, fields: Fields, out: &mut Vec<u8>) {
        padded_hex(out, shown);
        if fields.contains(Fields::SYM) {
            match self.symbol() {
                Some((symbol, offset)) => {
                    out.text(" ").text(&name(&symbol.raw_name));
                    if fields.contains(Fields::SYMOFF) {
                        out.text("+0x").hex(offset);
                    }
                }
                None => _ = out.text(" ").text(UNKNOWN),
            }
        }
        if fields.contains(Fields::DSO) {
            self.file(out.text(" "));
        }
    }

    fn file(&self, out: &mut Vec<u8>) {
        let path = self.placement().map(|placement| placement.module.path.as_str());
        out.text("(");
        match path {
            Some(path) if is_kernel(self.address) => out.text(&printable(&kernel_file(path))),
            Some(path) => out.text(&printable(path)),
            None => {
                out.text(if self.has_kernel && is_kernel(self.address) { KERNEL } else { UNKNOWN })
            }
        };
        out.text(")");
    }

    fn instruction(&mut self, fields: Fields, mode: Mode, out: &mut Vec<u8>) {
        let mut bytes = self.viewpoint.instruction_bytes(self.address);
        bytes.truncate(x86::decode(&bytes, mode).map_or(0, |decoded| decoded.length.into()));
        if fields.contains(Fields::INSNLEN) {
            out.text(" ilen: ").decimal(bytes.len() as u64);
        }
        if fields.contains(Fields::INSN) && !bytes.is_empty() {
            out.text(" insn:");
            bytes.iter().for_each(|byte| _ = out.display(format_args!(" {byte:02x}")));
        }
    }

    fn flags(&mut self, flags: Flags, mode: Mode, out: &mut Vec<u8>) {
        let name = flags.name(|| self.mnemonic(mode));
        let extra = if flags.in_transaction { "(x)" } else { "" };
        let text = match (flags.ends_trace, name) {
            (false, "") => extra.trim_matches(['(', ')']).into(),
            (false, _) => format!("{name:15}{extra:>6}"),
            (true, "" | "jmp") => format!("{:15}{extra:>6}", "tr end"),
            (true, _) => format!("tr end  {name:7}{extra:>6}"),
        };
        out.display(format_args!("  {text:21} "));
    }

    fn mnemonic(&mut self, mode: Mode) -> Mnemonic {
        let bytes = self.viewpoint.instruction_bytes(self.address);
        Decoder::new(mode.bits(), &bytes, DecoderOptions::NONE).decode().mnemonic()
    }
}

/// An address, to the right of sixteen columns.
pub(super) fn padded_hex(out: &mut Vec<u8>, address: u64) {
    out.spaces((address | 1).leading_zeros() as usize / 4).hex(address);
}

/// A function's name, demangled as in perf, which shows no parameters or return types of C++.
pub(super) fn name(raw: &str) -> String {
    let is_cpp = raw.starts_with("_Z") && rustc_demangle::try_demangle(raw).is_err();
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let short = || cpp_demangle::Symbol::new(raw).ok()?.demangle_with_options(&options).ok();
    is_cpp.then(short).flatten().map_or_else(|| shown_name(raw), |short| printable(&short))
}

/// What perf calls the kernel's part that came from `path`.
fn kernel_file(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    match file.split_once(".ko") {
        Some((module, _)) => format!("[{}]", module.replace('-', "_")),
        None if file.starts_with('[') && !file.starts_with(KERNEL) => file.into(),
        None => KERNEL.into(),
    }
}
