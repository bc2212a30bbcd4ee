//! The pieces of HTML that every page is made of. All text goes through [`escape`].

use crate::visible_lines;

pub fn definitions<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    let items: String =
        given.map(|(name, value)| format!("<dt>{name}</dt><dd>{}</dd>", escape(value))).collect();
    format!("<dl>{items}</dl>")
}

pub fn section(heading: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let list = bullets("plain", items);
    if list.is_empty() { list } else { format!("<h2>{heading}</h2>\n{list}\n") }
}

pub fn bullets(class: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: String =
        items.into_iter().map(|item| format!("<li>{}</li>", escape(item.as_ref()))).collect();
    if items.is_empty() { items } else { format!("<ul class=\"{class}\">{items}</ul>") }
}

/// A sentence in which backticks mark code.
pub fn prose(text: &str) -> String {
    let mark = |(n, part)| {
        if n % 2 == 0 { escape(part) } else { format!("<code>{}</code>", escape(part)) }
    };
    text.split('`').enumerate().map(mark).collect()
}

pub fn escape(text: &str) -> String {
    quick_xml::escape::escape(visible_lines(text)).into_owned()
}
