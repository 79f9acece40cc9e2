//! Text from an input, made fit for a message.

/// How many items are named before the rest are counted.
const MOST_NAMED: usize = 10;

/// `text` with escapes in place of the characters that would steer a terminal, break a line,
/// reorder it, or be refused by XML.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item: ToString>) -> String {
    let more = items.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
    let named = items.take(MOST_NAMED).map(|item| item.to_string());
    named.chain(more.map(|more| format!("and {more} more"))).collect::<Vec<_>>().join(", ")
}
