//! Reads the JSON of a request: one object of strings, whole numbers, booleans, `null` and lists of
//! whole numbers. Nothing nests, so this needs no recursion and no buffer.

/// The JSON is not such an object, or the value of a key is missing or of the wrong kind.
#[derive(Clone, Copy, Debug)]
pub enum Malformed {
    Json,
    Key(&'static str),
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Flag(bool),
    Number(u64),
    /// As it is written. No key or name of the protocol has a character that needs an escape.
    Text(&'a [u8]),
    List(Numbers<'a>),
}

/// The part of the request that has yet to be read.
#[derive(Clone, Copy)]
struct Rest<'a>(&'a [u8]);

/// A list of numbers that has been checked.
#[derive(Clone, Copy)]
struct Numbers<'a>(Rest<'a>);

impl<'a> Rest<'a> {
    fn take(&mut self, token: &[u8]) -> bool {
        self.0.trim_ascii_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &[u8]) -> Option<()> {
        self.take(token).then_some(())
    }

    fn number(&mut self) -> Option<u64> {
        let (mut rest, mut number) = (self.0.trim_ascii_start(), None);
        while let [digit @ b'0'..=b'9', after @ ..] = rest {
            let tens = number.unwrap_or(0_u64).checked_mul(10)?;
            (rest, number) = (after, Some(tens.checked_add((digit & 15).into())?));
        }
        self.0 = rest;
        number
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        self.expect(b"\"")?;
        let mut escaped = false;
        let length = self.0.iter().position(|&byte| {
            let ends = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            ends
        })?;
        let (text, rest) = self.0.split_at_checked(length)?;
        self.0 = rest.get(1..)?;
        Some(text)
    }

    /// Reads items with commas between them, up to `end`.
    fn items(&mut self, end: &[u8], mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if self.take(end) {
            return Some(());
        }
        while item(self).map(|()| self.take(b","))? {}
        self.expect(end)
    }

    fn value(&mut self) -> Option<Value<'a>> {
        let words =
            [("null", Value::Null), ("true", Value::Flag(true)), ("false", Value::Flag(false))];
        if let Some((_, value)) = words.iter().find(|(word, _)| self.take(word.as_bytes())) {
            return Some(*value);
        }
        if self.take(b"[") {
            let list = Value::List(Numbers(*self));
            return self.items(b"]", |rest| rest.number().map(drop)).map(|()| list);
        }
        self.number().map(Value::Number).or_else(|| self.text().map(Value::Text))
    }
}

impl Iterator for Numbers<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0.take(b",");
        self.0.number()
    }
}

/// A request's object. A key that is `null` counts as absent, and unknown keys are ignored.
#[derive(Clone, Copy)]
pub struct Request<'a>(pub &'a [u8]);

impl<'a> Request<'a> {
    pub fn text(self, key: &'static str) -> Result<&'a [u8], Malformed> {
        let text =
            self.get(key, |value| if let Value::Text(text) = value { Some(text) } else { None });
        text?.ok_or(Malformed::Key(key))
    }

    pub fn flag(self, key: &'static str) -> Result<Option<bool>, Malformed> {
        self.get(key, |value| if let Value::Flag(flag) = value { Some(flag) } else { None })
    }

    pub fn number<T: TryFrom<u64>>(self, key: &'static str) -> Result<Option<T>, Malformed> {
        self.get(key, |value| match value {
            Value::Number(number) => number.try_into().ok(),
            _ => None,
        })
    }

    pub fn ids(self, key: &'static str) -> Result<Option<impl Iterator<Item = u32>>, Malformed> {
        self.get(key, |value| match value {
            Value::List(list) if { list }.all(|id| u32::try_from(id).is_ok()) => {
                Some(list.map(|id| id as u32))
            }
            _ => None,
        })
    }

    fn get<T>(
        self,
        key: &'static str,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Malformed> {
        match self.find(key).ok_or(Malformed::Json)? {
            Value::Null => Ok(None),
            value => convert(value).map(Some).ok_or(Malformed::Key(key)),
        }
    }

    /// Reads all of the object, so that no request is acted on unless all of it is sound.
    fn find(self, key: &str) -> Option<Value<'a>> {
        let (mut rest, mut found) = (Rest(self.0), Value::Null);
        rest.expect(b"{")?;
        rest.items(b"}", |rest| {
            let name = rest.text()?;
            rest.expect(b":")?;
            let value = rest.value()?;
            if name == key.as_bytes() {
                found = value;
            }
            Some(())
        })?;
        // On the wire the closing brace is escaped, as `}]`.
        rest.take(b"]");
        rest.0.trim_ascii().is_empty().then_some(found)
    }
}
