//! A bound on the stack that a call uses, from the frames along the call graph.
//!
//! An indirect call may reach any function whose address is taken, or a callback outside the
//! program. Of a callback only the return address counts: its frame is its owner's business.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

use crate::frame::Frame;
use crate::program::{Function, Program};

/// Functions from the outermost to the innermost, each with the bytes that it adds.
pub type Chain<'a> = Vec<(u64, &'a str)>;

pub fn total(chain: &Chain<'_>) -> u64 {
    chain.iter().map(|(bytes, _)| bytes).sum()
}

pub fn deepest_chain<'a>(program: &'a Program, entry: &'a Function) -> Result<Chain<'a>> {
    Search { program, open: Vec::new(), known: HashMap::new() }.descend(entry)
}

struct Search<'a> {
    program: &'a Program,
    open: Vec<&'a Function>,
    known: HashMap<u64, Chain<'a>>,
}

impl<'a> Search<'a> {
    fn descend(&mut self, function: &'a Function) -> Result<Chain<'a>> {
        if let Some(chain) = self.known.get(&function.start) {
            return Ok(chain.clone());
        }
        if let Some(first) = self.open.iter().position(|open| open.start == function.start) {
            let cycle: Vec<_> = self.open[first..].iter().map(|open| open.name.as_str()).collect();
            bail!("recursion: {} -> {}", cycle.join(" -> "), function.name);
        }
        self.open.push(function);
        let (program, name) = (self.program, function.name.as_str());
        let frame = Frame::of(function)?;
        let mut deepest = vec![(frame.size, name)];
        for call in frame.calls {
            let (targets, mut chains) = match call.target {
                Some(target) => (vec![target], vec![]),
                None => {
                    (Vec::from_iter(program.address_taken.clone()), vec![vec![(8, "(a callback)")]])
                }
            };
            for target in targets {
                let callee = program.functions.get(&target);
                let stray = || format!("{name} goes to {target:#x}, where no function starts");
                chains.push(self.descend(callee.with_context(stray)?)?);
            }
            for mut chain in chains {
                chain.insert(0, (call.depth, name));
                if total(&chain) > total(&deepest) {
                    deepest = chain;
                }
            }
        }
        self.open.pop();
        self.known.insert(function.start, deepest.clone());
        Ok(deepest)
    }
}
