//! Parsers for the values of flags.

use std::ops::RangeInclusive;

/// A number in decimal or `0x` hex.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let value = hex.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    let value = value.map_err(|_| format!("'{text}' is no 64-bit number in decimal or 0x hex"))?;
    value.try_into().map_err(|_| format!("{text} is too large"))
}

/// `FIRST-LAST`.
pub fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').ok_or("expected FIRST-LAST")?;
    let range = number(first)?..=number(last)?;
    if range.is_empty() { Err("the range ends before it begins".into()) } else { Ok(range) }
}

/// `NUMERATOR/DENOMINATOR`.
pub fn ratio(text: &str) -> Result<(u32, u32), String> {
    let (numerator, denominator) = text.split_once('/').ok_or("expected a ratio such as 176/2")?;
    match (number(numerator)?, number(denominator)?) {
        (0, _) | (_, 0) => Err("neither part can be zero".into()),
        ratio => Ok(ratio),
    }
}
