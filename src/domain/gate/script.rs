//! Finds every command in shell text, however it is nested or wrapped.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tree_sitter::Node;

use super::syntax::{self, Fuel, children, field, source};
use super::word::{COMPUTED, Variables, base_name, is_option, unescape};
use super::wrappers::{self, Inner};

/// How many wrappers and scripts may lie around a command.
const MAX_DEPTH: usize = 16;

pub struct Command {
    /// The program, then its arguments. Never empty.
    pub words: Vec<String>,
    /// Where it runs, relative to where the text starts.
    pub dir: Rc<Path>,
}

pub struct Script<'a> {
    pub text: &'a str,
    /// A wrapped command is here with its wrapper and without.
    pub commands: Vec<Command>,
    /// The files that redirections name, relative to where the text starts.
    pub redirected: Vec<PathBuf>,
    /// The text may run commands that are not listed: some of it could not be parsed, or is computed.
    pub incomplete: bool,
}

impl<'a> Script<'a> {
    pub fn read(text: &'a str) -> Script<'a> {
        let script = Script { text, commands: Vec::new(), redirected: Vec::new(), incomplete: false };
        let mut reader =
            Reader { script, fuel: Fuel::full(), variables: Variables::default(), dir: Path::new("").into() };
        reader.read(text, 0);
        reader.script
    }
}

/// `path` as seen from `dir`. A path that starts at the home folder or at a computed place stands alone.
pub fn from_dir(dir: &Path, path: &str) -> PathBuf {
    if path.starts_with(['~', COMPUTED]) { path.into() } else { dir.join(path) }
}

struct Reader<'a> {
    script: Script<'a>,
    fuel: Fuel,
    variables: Variables,
    dir: Rc<Path>,
}

enum Task<'t> {
    Visit(Node<'t>),
    /// A subshell has ended, and its `cd` with it.
    Return(Rc<Path>),
}

impl Reader<'_> {
    /// Whether to go on. If not, what is left unread makes the script incomplete.
    fn afford(&mut self, work: usize, depth: usize) -> bool {
        let affordable = depth <= MAX_DEPTH && self.fuel.spend(work);
        self.script.incomplete |= !affordable;
        affordable
    }

    fn read(&mut self, text: &str, depth: usize) {
        let tree = if self.afford(text.len() / 4 + 200, depth) { syntax::parse(text, &self.fuel) } else { None };
        self.script.incomplete |= tree.as_ref().is_none_or(|tree| tree.root_node().has_error());
        // The one line start that the grammar may still join to the line above.
        self.script.incomplete |= text.contains("\n\\'");
        let Some(tree) = tree else { return };
        let mut redirects: HashMap<usize, Vec<Node>> = HashMap::new();
        let mut tasks = vec![Task::Visit(tree.root_node())];
        while let Some(task) = tasks.pop() {
            let node = match task {
                Task::Visit(node) => node,
                Task::Return(dir) => {
                    self.dir = dir;
                    continue;
                }
            };
            if !self.afford(1, depth) {
                return;
            }
            match node.kind() {
                "command" => self.command(node, redirects.remove(&node.id()).unwrap_or_default(), text, depth),
                "redirected_statement" => {
                    if let Some(command) = node.child_by_field_name("body").and_then(last_command) {
                        redirects.entry(command.id()).or_default().extend(children(node).into_iter().skip(1));
                    }
                }
                "file_redirect" => self.redirect(node, text),
                "heredoc_redirect" => self.heredoc_substitutions(node, text, depth),
                "variable_assignment" | "for_statement" => self.assign(node, text),
                // Within backquotes, escaped backquotes nest, which the grammar does not see.
                "command_substitution" if source(node, text).starts_with('`') && source(node, text).contains("\\`") => {
                    self.script.incomplete = true;
                }
                "subshell" | "command_substitution" | "process_substitution" => {
                    tasks.push(Task::Return(self.dir.clone()));
                }
                _ => {}
            }
            tasks.extend(children(node).into_iter().rev().map(Task::Visit));
        }
    }

    fn assign(&mut self, node: Node, text: &str) {
        let values: Vec<String> = field(node, "value").iter().map(|value| self.variables.value(*value, text)).collect();
        self.afford(values.iter().map(String::len).sum(), 0);
        if let Some(name) = node.child_by_field_name("variable") {
            self.variables.set_each(source(name, text), &values);
        } else if let Some(name) = node.child_by_field_name("name") {
            self.variables.set(source(name, text), values.concat());
        }
    }

    fn redirect(&mut self, node: Node, text: &str) {
        let Some(file) = node.child_by_field_name("destination") else { return };
        let path = from_dir(&self.dir, &self.variables.value(file, text));
        self.afford(path.as_os_str().len(), 0);
        self.script.redirected.push(path);
    }

    /// An unquoted here-document is expanded like a quoted string, but the grammar misses some of its substitutions.
    fn heredoc_substitutions(&mut self, node: Node, text: &str, depth: usize) {
        let body = part(node, "heredoc_body", text);
        if !quoted_heredoc(node, text) && (body.contains('`') || body.contains("$(")) {
            self.read(&format!(": \"{}\"", body.replace('"', "'")), depth + 1);
        }
    }

    fn command<'t>(&mut self, node: Node<'t>, mut redirects: Vec<Node<'t>>, text: &str, depth: usize) {
        let mut nodes: Vec<Node> = node.child_by_field_name("name").map(children).unwrap_or_default();
        nodes.extend(field(node, "argument"));
        redirects.extend(field(node, "redirect"));
        let mut stdin = None;
        for redirect in redirects {
            // The grammar gives a redirection the arguments that follow it.
            nodes.extend(field(redirect, "destination").into_iter().skip(1).chain(field(redirect, "argument")));
            match redirect.kind() {
                "heredoc_redirect" => {
                    let escapes = |c| !quoted_heredoc(redirect, text) && "$`\\".contains(c);
                    stdin = Some(unescape(part(redirect, "heredoc_body", text), escapes));
                }
                "herestring_redirect" => stdin = Some(self.variables.words(&children(redirect), text).join(" ")),
                _ => {}
            }
        }
        self.run(self.variables.words(&nodes, text), stdin.as_deref(), depth);
    }

    fn run(&mut self, words: Vec<String>, stdin: Option<&str>, depth: usize) {
        let work = words.iter().map(|word| word.len() + 1).sum::<usize>() + self.dir.as_os_str().len();
        if words.is_empty() || !self.afford(work, depth) {
            return;
        }
        let program = base_name(&words[0]);
        self.script.incomplete |= program.contains(COMPUTED);
        let (inner, dir) = (wrappers::inner(&words), self.dir.clone());
        if matches!(program, "cd" | "pushd") {
            let target = words[1..].iter().find(|word| !is_option(word)).map_or("~", String::as_str);
            self.dir = if target == "-" { Path::new("").into() } else { from_dir(&dir, target).into() };
        } else if program == "popd" {
            self.dir = Path::new("").into();
        }
        self.script.commands.push(Command { words, dir: dir.clone() });
        for inner in inner {
            match (inner, stdin) {
                (Inner::Command(words), _) => self.run(words, stdin, depth + 1),
                (Inner::Script(text), _) => self.read(&text.replace(COMPUTED, "${_}"), depth + 1),
                (Inner::Stdin, Some(text)) => self.read(&text.replace(COMPUTED, "${_}"), depth + 1),
                (Inner::Stdin, None) | (Inner::Unknown, _) => self.script.incomplete = true,
            }
            self.dir = dir.clone();
        }
    }
}

/// The command to which a redirection after `node` belongs.
fn last_command(mut node: Node) -> Option<Node> {
    while matches!(node.kind(), "list" | "pipeline" | "negated_command") {
        node = children(node).pop()?;
    }
    (node.kind() == "command").then_some(node)
}

fn part<'a>(node: Node, kind: &str, text: &'a str) -> &'a str {
    children(node).into_iter().find(|child| child.kind() == kind).map_or("", |child| source(child, text))
}

fn quoted_heredoc(node: Node, text: &str) -> bool {
    part(node, "heredoc_start", text).contains(['\'', '"', '\\'])
}
