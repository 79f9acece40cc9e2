//! `qXfer`: documents that the client reads in pieces.

use ptrail::collect::lldb::escape;

use super::{LARGEST_PACKET, MALFORMED, REFUSED, Reply, Session, UNKNOWN, range};

/// The document that is being read.
#[derive(Default)]
pub struct Document {
    object: String,
    annex: String,
    bytes: Vec<u8>,
}

impl Session<'_, '_> {
    /// Answers `OBJECT:read:ANNEX:OFFSET,LENGTH`.
    pub(super) fn transfer(&mut self, request: &str) -> Reply {
        let [object, operation, annex, part] = request.splitn(4, ':').collect::<Vec<_>>()[..]
        else {
            return Err(MALFORMED);
        };
        if operation != "read" {
            return Err(REFUSED);
        }
        let (offset, length) = range(part)?;
        if offset == 0 || (object, annex) != (&self.document.object, &self.document.annex) {
            let bytes = self.compose(object, annex)?;
            self.document = Document { object: object.into(), annex: annex.into(), bytes };
        }
        let rest = usize::try_from(offset).ok().and_then(|at| self.document.bytes.get(at..));
        let rest = rest.ok_or(REFUSED)?;
        let piece = &rest[..rest.len().min(length.min(LARGEST_PACKET as u64) as usize)];
        let mut reply = vec![if piece.len() < rest.len() { b'm' } else { b'l' }];
        escape(piece, &mut |bytes| reply.extend(bytes));
        Ok(reply)
    }

    fn compose(&mut self, object: &str, annex: &str) -> Reply {
        let process = self.process;
        match (object, annex) {
            ("btrace", part) => self.btrace.read(process, self.thread, part).map(Vec::from),
            ("btrace-conf", "") => Ok(self.btrace.configuration(self.thread).into()),
            ("features", "target.xml") => {
                let name = if process.is_64_bit() { "i386:x86-64" } else { "i386" };
                Ok(format!("<target><architecture>{name}</architecture></target>").into())
            }
            ("exec-file", _) => Ok(process.files.first().map_or("", |file| &file.path).into()),
            ("libraries-svr4", "") => Ok(self.libraries().into()),
            ("auxv", "") => {
                const AT_ENTRY: u64 = 9;
                let entry = process.files.first().ok_or(REFUSED)?.entry;
                let words = [AT_ENTRY, entry, 0, 0].map(u64::to_le_bytes);
                Ok(words.iter().flat_map(|word| &word[..process.word_size()]).copied().collect())
            }
            ("btrace-conf" | "features" | "libraries-svr4", _) => Err(REFUSED),
            _ => Err(UNKNOWN),
        }
    }

    /// gdb has the program from `exec-file`. LLDB has it from this list, and then forgets where all
    /// files are. It finds the program again by `auxv`, and the others when it rereads the list.
    fn libraries(&mut self) -> String {
        let has_program = !self.is_lldb || std::mem::replace(&mut self.has_program, true);
        let files = self.process.files.iter().zip(1..).skip(has_program.into());
        let list = files.map(|(file, number): (_, u64)| {
            format!(
                r#"<library name="{}" lm="{number:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>"#,
                quick_xml::escape::escape(&file.path),
                file.shift,
                file.dynamic
            )
        });
        let list: String = list.collect();
        format!(r#"<library-list-svr4 version="1.0">{list}</library-list-svr4>"#)
    }
}
