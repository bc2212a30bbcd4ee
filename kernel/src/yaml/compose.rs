//! Builds the tree of a document from the parser's events, within the limits.
//!
//! An alias shares its anchor's tree and is charged as if written out, so a document that would
//! expand without bound is refused before anything expands.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{
    Key, Kind, Location, MAX_BYTES, MAX_DEPTH, MAX_VALUES, Node, Problem, error::lines, quote,
    scalar, too_large,
};

pub(super) fn document(text: &str) -> Result<Node, Problem> {
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    check_characters(text)?;
    // The parser holds all the tokens of a bracketed collection before it gives the first event.
    if text.bytes().filter(|byte| b",:[{".contains(byte)).count() > MAX_VALUES {
        let cause =
            format!("has more than the limit of {MAX_VALUES} commas, colons and opening brackets");
        return Err(Problem::whole(cause).hint("check that this is the file you meant"));
    }
    let parser = Parser::new_from_str(text);
    let end = Location::after(text);
    let mut composer =
        Composer { text, end, parser, anchors: HashMap::new(), size: Size::default() };
    let mut root = None;
    loop {
        match composer.next()? {
            (Event::StreamEnd, _) => break,
            (Event::DocumentStart(_), at) if root.is_some() => {
                return Err(Problem::new(at, "a second YAML document starts here")
                    .hint("keep one document in the file, and remove this `---`"));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => root = Some(composer.node(event, at, 0)?.0),
        }
    }
    let at = Location { line: 1, column: 1 };
    Ok(root.unwrap_or(Node { at, kind: Kind::Null, written: None }))
}

/// Refuses characters that hide text from one reader and not from another.
///
/// The parser stops at a NUL. YAML 1.1 ends a line, and so a comment, at U+0085, U+2028 and U+2029.
fn check_characters(text: &str) -> Result<(), Problem> {
    let refused = |c: char| {
        (c.is_control() && !matches!(c, '\t' | '\n' | '\r'))
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
    };
    let Some((index, c)) = text.char_indices().find(|(_, c)| refused(*c)) else { return Ok(()) };
    let (at, code) = (Location::after(&text[..index]), u32::from(c));
    Err(match c {
        '\0' if index < 2 => {
            Problem::whole("has NUL bytes, as UTF-16 does").hint("save the file as UTF-8")
        }
        _ => Problem::new(at, format!("the control character U+{code:04X} is not allowed"))
            .hint(format!("remove it, or write `\\u{code:04x}` inside double quotes")),
    })
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Anchored {
    node: Node,
    size: Size,
    height: usize,
}

struct Composer<'a> {
    text: &'a str,
    end: Location,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Anchored>,
    size: Size,
}

impl<'a> Composer<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Location), Problem> {
        match self.parser.next_event() {
            Some(Ok((mut event, span))) => {
                let at = location(&span.start);
                if let Event::Scalar(value, style, ..) = &mut event {
                    self.reconcile(value, *style, at, location(&span.end))?;
                }
                Ok((event, at))
            }
            Some(Err(error)) => Err(syntax(&error, self.text)),
            None => Err(Problem::whole("ends in the middle of a value")),
        }
    }

    /// Two kinds of scalar would load both here and in the Python package, and hash differently.
    fn reconcile(
        &self,
        value: &mut Cow<str>,
        style: ScalarStyle,
        at: Location,
        end: Location,
    ) -> Result<(), Problem> {
        match style {
            ScalarStyle::Plain if value.starts_with('?') => {
                Err(Problem::new(at, "YAML 1.1 can read a leading `?` as the mark of a key")
                    .hint("put the text in quotes"))
            }
            // The parser gives a block the final newline that the file lacks.
            ScalarStyle::Literal | ScalarStyle::Folded
                if end == self.end && end.column > 1 && value.ends_with('\n') =>
            {
                if self.text.trim_end_matches(' ').ends_with(['\n', '\r']) {
                    return Err(Problem::new(
                        end,
                        "a `|` or `>` block ends the file with a line of spaces",
                    )
                    .hint("remove the spaces, or end the line"));
                }
                value.to_mut().pop();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The node that starts with this event, and how many levels it has.
    fn node(&mut self, event: Event, at: Location, depth: usize) -> Result<(Node, usize), Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        let before = self.size;
        self.charge(Size { values: 1, bytes: 0 }, at)?;
        let (anchor, (node, height)) = match event {
            Event::Alias(anchor) => return self.alias(anchor, at, depth),
            Event::Scalar(text, style, anchor, tag) => {
                self.charge(Size { values: 0, bytes: text.len() }, at)?;
                (anchor, (scalar_node(&text, style, tag.as_deref(), at)?, 0))
            }
            Event::SequenceStart(anchor, tag) => {
                check_tag(tag.as_deref(), "seq", at)?;
                (anchor, self.list(at, depth)?)
            }
            Event::MappingStart(anchor, tag) => {
                check_tag(tag.as_deref(), "map", at)?;
                (anchor, self.mapping(at, depth)?)
            }
            _ => return Err(Problem::new(at, "a value is missing")),
        };
        if anchor != 0 {
            let Size { values, bytes } = self.size;
            let size = Size { values: values - before.values, bytes: bytes - before.bytes };
            self.anchors.insert(anchor, Anchored { node: node.clone(), size, height });
        }
        Ok((node, height))
    }

    fn alias(
        &mut self,
        anchor: usize,
        at: Location,
        depth: usize,
    ) -> Result<(Node, usize), Problem> {
        let Some(Anchored { node, size, height }) = self.anchors.get(&anchor) else {
            return Err(Problem::new(at, "an alias refers to the value that it is inside"));
        };
        if depth + height > MAX_DEPTH {
            return Err(too_deep(at));
        }
        let found = (node.clone(), *height);
        self.charge(*size, at)?;
        Ok(found)
    }

    fn list(&mut self, at: Location, depth: usize) -> Result<(Node, usize), Problem> {
        let (mut items, mut tallest) = (Vec::new(), 0);
        loop {
            let (event, item_at) = self.next()?;
            if event == Event::SequenceEnd {
                return Ok((
                    Node { at, kind: Kind::List(items.into()), written: None },
                    tallest + 1,
                ));
            }
            let (item, height) = self.node(event, item_at, depth + 1)?;
            tallest = tallest.max(height);
            items.push(item);
        }
    }

    fn mapping(&mut self, at: Location, depth: usize) -> Result<(Node, usize), Problem> {
        let (mut members, mut seen, mut tallest) = (Vec::<(Key, Node)>::new(), HashSet::new(), 0);
        loop {
            let (event, key_at) = self.next()?;
            if event == Event::MappingEnd {
                let kind = Kind::Mapping(members.into());
                return Ok((Node { at, kind, written: None }, tallest + 1));
            }
            let key = Key::from_node(&self.node(event, key_at, depth + 1)?.0)?;
            if !seen.insert(key.name.clone()) {
                let first = members.iter().find(|(other, _)| other.name == key.name);
                let line = first.map_or(0, |(first, _)| first.at.line);
                return Err(Problem::new(
                    key_at,
                    format!("the key {} is repeated", quote(&key.name)),
                )
                .hint(format!("it is also on line {line}; keep one of the two")));
            }
            let (event, value_at) = self.next()?;
            let (mut value, height) = self.node(event, value_at, depth + 1)?;
            // The parser puts a value that was left out at the next token, which may be lines away.
            if value.written.as_deref() == Some("") {
                value.at = key_at;
            }
            tallest = tallest.max(height);
            members.push((key, value));
        }
    }

    fn charge(&mut self, size: Size, at: Location) -> Result<(), Problem> {
        self.size.values += size.values;
        self.size.bytes += size.bytes;
        let limit = match self.size {
            Size { values, .. } if values > MAX_VALUES => format!("{MAX_VALUES} keys and values"),
            Size { bytes, .. } if bytes > MAX_BYTES => format!("{} MiB", MAX_BYTES >> 20),
            _ => return Ok(()),
        };
        Err(Problem::new(
            at,
            format!("with its aliases written out, the document passes the limit of {limit}"),
        )
        .hint("look for aliases that repeat other aliases"))
    }
}

fn scalar_node(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
    at: Location,
) -> Result<Node, Problem> {
    let kind = match tag {
        None if style != ScalarStyle::Plain => Ok(Kind::Text(text.into())),
        None => scalar::resolve(text),
        Some(tag) if tag.is_yaml_core_schema() => scalar::tagged(&tag.suffix, text),
        Some(tag) => return Err(unknown_tag(tag, at)),
    };
    let kind = kind.map_err(|cause| {
        Problem::new(at, cause).hint(match text {
            "<<" => "write the keys out, or make the whole mapping an alias",
            _ => "to mean the text, put it in quotes with no tag",
        })
    })?;
    let written = (!matches!(kind, Kind::Text(_))).then(|| text.into());
    Ok(Node { at, kind, written })
}

fn check_tag(tag: Option<&Tag>, own: &str, at: Location) -> Result<(), Problem> {
    match tag {
        Some(tag) if !(tag.is_yaml_core_schema() && tag.suffix == own) => Err(unknown_tag(tag, at)),
        _ => Ok(()),
    }
}

fn unknown_tag(tag: &Tag, at: Location) -> Problem {
    let handle = if tag.is_yaml_core_schema() { "!!" } else { &tag.handle };
    let tag = quote(&format!("{handle}{}", tag.suffix));
    Problem::new(at, format!("the tag {tag} is not supported here"))
        .hint("remove the tag; text that starts with `!` needs quotes")
}

fn too_deep(at: Location) -> Problem {
    Problem::new(at, format!("nesting passes the limit of {MAX_DEPTH} levels"))
        .hint("look for brackets that are never closed")
}

fn syntax(error: &ScanError, text: &str) -> Problem {
    let (at, info) = (location(error.marker()), error.info());
    if info.contains("recursion limit") {
        return too_deep(at);
    }
    // The parser reports a tab at the line before it when a plain scalar runs up to the tab.
    let nearby = lines(text).zip(1..).skip((at.line as usize).saturating_sub(1));
    for (line, number) in nearby.take(if info.contains("tab") { usize::MAX } else { 1 }) {
        let indent = line.len() - line.trim_start().len();
        let searched = if info.contains("tab") { line } else { &line[..indent] };
        if let Some((before, _)) = searched.split_once('\t') {
            let at = Location { line: number, column: before.chars().count() as u32 + 1 };
            return Problem::new(at, "a tab is not allowed here").hint("use spaces");
        }
    }
    // An unquoted value can run on for a line before the parser finds that it cannot.
    let mut nearby = lines(text).zip(1..=at.line).skip((at.line as usize).saturating_sub(2));
    if let Some(at) = nearby.find_map(|(text, line)| {
        Some(Location { line, column: text.chars().position(|c| c == '\u{a0}')? as u32 + 1 })
    }) {
        return Problem::new(at, "invalid YAML: a no-break space (U+00A0) is not a space")
            .hint("type an ordinary space in its place");
    }
    let hint = match info {
        _ if text.trim_start().starts_with("```") => {
            "remove the Markdown fence (```) round the YAML"
        }
        _ if info.contains("invalid indentation") => {
            "indent each further line of a `[`, `{` or quote deeper than its key"
        }
        _ if info.contains("anchor") => "text that starts with `*` or `&` needs quotes",
        _ if info.contains("quoted scalar") => "check the quotes and backslashes from here on",
        _ => "check the indentation and brackets, and quote text that has `: `, `#`, `{` or `[`",
    };
    let info: String = info.chars().filter(|c| !super::is_invisible(*c)).collect();
    Problem::new(at, format!("invalid YAML: {info}")).hint(hint)
}

fn location(marker: &Marker) -> Location {
    Location { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}
