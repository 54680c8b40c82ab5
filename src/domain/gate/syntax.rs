//! The shell parser, with a bound on its work.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// What is left to spend on one text and on every script nested in it, in about a byte's worth of work each.
pub struct Fuel(Cell<usize>);

impl Fuel {
    pub fn full() -> Fuel {
        Fuel(Cell::new(2 << 20))
    }

    /// Whether there was enough.
    pub fn spend(&self, amount: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(amount));
        self.0.get() > 0
    }
}

/// `None` if the fuel ran out.
pub fn parse(text: &str, fuel: &Fuel) -> Option<Tree> {
    // The scanner rereads text, so it gets small pieces and pays for each.
    const PIECE: usize = 64;
    const HUNDRED_STEPS: usize = 2000;

    let ascii = for_the_grammar(text);
    let mut read = |at: usize, _| match fuel.spend(PIECE) {
        true => &ascii[at.min(ascii.len())..(at + PIECE).min(ascii.len())],
        false => &[][..],
    };
    let mut progress =
        |_: &ParseState| if fuel.spend(HUNDRED_STEPS) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar's version suits the parser");
    let tree = parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut progress)));
    tree.filter(|_| fuel.spend(0))
}

/// The text as the grammar must see it to read it rightly. Offsets stay the same.
fn for_the_grammar(text: &str) -> Vec<u8> {
    // The scanner indexes C tables by character, so it sees only ASCII.
    let mut ascii: Vec<u8> = text.bytes().map(|byte| if byte.is_ascii() && byte != 0 { byte } else { b'x' }).collect();
    // It would join a line that starts with a backslash, as `\rm` does, to the command above.
    for at in memchr::memmem::find_iter(text.as_bytes(), b"\n\\") {
        match ascii.get_mut(at + 1..at + 3) {
            // The quote may be one that closes a string.
            None | Some([_, b'\'']) => {}
            Some(escape @ [_, b'\n']) => escape.fill(b' '),
            Some(escape) => escape.fill(b'x'),
        }
    }
    ascii
}

pub fn source<'a>(node: Node, text: &'a str) -> &'a str {
    text.get(node.byte_range()).unwrap_or_default()
}

pub fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

pub fn field<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}
