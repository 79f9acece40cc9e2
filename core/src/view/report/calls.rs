//! What a report says of calls and frames.

use core::fmt::Result;

use super::Role;
use super::pen::Pen;
use crate::cpu::AddressSpace;
use crate::view::{Change, Entrance, Frame, Step};

/// Deeper calls are indented no further, so that they stay on the screen.
const DEEPEST_INDENT: usize = 32;

impl Pen<'_, '_> {
    #[inline(never)]
    pub(super) fn step(&mut self, step: &Step<'_>) -> Result {
        let (space, depth) = (step.space, step.stack.depth());
        // A return lines up with its call.
        let returned = matches!(step.change, Change::Return { .. });
        self.spaces(2 * (depth + usize::from(returned)).saturating_sub(1).min(DEEPEST_INDENT))?;
        match step.change {
            Change::Enter => match step.stack.innermost() {
                Some(frame) => self.frame(space, frame),
                None => self.text("call"),
            },
            Change::TailCall { from, to } => {
                self.address("tail call ", space, to)?;
                self.address(" from ", space, from)
            }
            Change::Return { from, to, frames } => {
                self.text(if frames > 1 { "unwind" } else { "return" })?;
                from.map_or(Ok(()), |from| self.address(" ", space, from))?;
                self.target(space, to)?;
                match frames {
                    0 => self.text(", an older caller"),
                    1 => Ok(()),
                    _ => self.decimal(", ", frames as u64).and_then(|()| self.text(" frames")),
                }
            }
            Change::Diverted { from, to } => {
                self.verb(Role::Alarm, "DIVERTED")?;
                self.address("", space, from)?;
                self.target(space, Some(to))?;
                self.text(", which follows no call")
            }
            Change::Switch => self.text("switch to another stack"),
            Change::Gap(gap) => self.gap(space, gap),
        }
    }

    #[inline(never)]
    pub(super) fn frame(&mut self, space: &AddressSpace, frame: &Frame) -> Result {
        self.text(match frame.entrance {
            Entrance::Call => "call",
            Entrance::FarCall => "far call",
            Entrance::Interrupt => "interrupt",
            Entrance::Untraced => "enter",
        })?;
        frame.function.map_or(Ok(()), |function| self.address(" ", space, function))?;
        match frame.from {
            Some(from) => self.address(" from ", space, from),
            None => self.text(" from untraced code"),
        }
    }
}
