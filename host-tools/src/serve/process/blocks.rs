//! Each thread's flow as the blocks in which gdb takes BTS.

use ptrail::cpu::Mode;

use super::Process;
use super::walk::Step;

/// The addresses of the first and the last of instructions that lie one after another.
pub type Block = (u64, u64);

/// gdb shows a block that ends before it begins as a gap.
const GAP: Block = (1, 0);

impl Process<'_> {
    /// The blocks of the thread at this place, oldest first. As gdb expects, the last holds the
    /// instruction that the thread stands on.
    pub(in crate::serve) fn blocks(&self, thread: usize) -> &[Block] {
        &self.blocks.get_or_init(|| self.find_blocks())[thread]
    }

    fn find_blocks(&self) -> Vec<Vec<Block>> {
        let known_mode = if self.is_64_bit() { Mode::Bits64 } else { Mode::Bits32 };
        let mut blocks = vec![Vec::<Block>::new(); self.threads.len()];
        // By thread, the address at which its last block can grow.
        let mut ends = vec![None; self.threads.len()];
        self.walk(&mut |thread, _, step| match step {
            Step::Block(block, detail) => {
                for instruction in detail.instructions {
                    let ip = instruction.ip;
                    match blocks[thread].last_mut() {
                        Some((_, last)) if ends[thread] == Some(ip) => *last = ip,
                        _ => blocks[thread].push((ip, ip)),
                    }
                    // gdb would get the length of an instruction of another mode wrong.
                    let end = ip.checked_add(instruction.length.into());
                    ends[thread] = end.filter(|_| block.mode == known_mode);
                }
            }
            Step::Gap => {
                blocks[thread].push(GAP);
                ends[thread] = None;
            }
            Step::Pause | Step::Fault(_) => {}
        });
        for (blocks, thread) in blocks.iter_mut().zip(&self.threads) {
            blocks.push((thread.stop.ip, thread.stop.ip));
        }
        blocks
    }
}
