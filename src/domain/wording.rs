//! Amounts in words, for the command line and the page.

/// A number with its thousands set apart.
pub fn number(n: u64) -> String {
    indicatif::HumanCount(n).to_string()
}

pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.1 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

/// Tokens and their cost, if anything was spent. An unknown cost is never shown as nothing.
pub fn spending(tokens: u64, cost_usd: Option<f64>) -> Option<String> {
    let cost = cost_usd.map_or_else(|| "cost unknown".into(), dollars);
    (tokens > 0 || cost_usd.is_some()).then(|| format!("{}, {cost}", count(tokens, "token")))
}
