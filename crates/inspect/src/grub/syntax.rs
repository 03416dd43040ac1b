//! GRUB's script language, which looks like a shell's.

use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

const MAX_NESTING: u32 = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Bare(String),
    Quoted(String),
    Variable { name: String, quoted: bool },
}

pub(super) type Word = Vec<Piece>;
pub(super) type Block = Rc<[Statement]>;

pub(super) enum Statement {
    Command(Vec<Word>),
    /// `menuentry`, `submenu` or `function`.
    Braced(Vec<Word>, Block),
    /// Conditions and their branches. That of `else` is empty.
    If(Vec<(Block, Block)>),
    For {
        variable: String,
        values: Vec<Word>,
        body: Block,
    },
    While {
        condition: Block,
        wanted: bool,
        body: Block,
    },
}

enum Token {
    Word(Word),
    End,
}

pub(super) fn parse(script: &str) -> Result<Block, String> {
    Parser { tokens: tokens(script)?.into_iter().peekable() }.block(&[], 0).map(|(block, _)| block)
}

fn tokens(script: &str) -> Result<Vec<Token>, String> {
    let (mut chars, mut tokens, mut word) = (script.chars().peekable(), Vec::new(), Word::new());
    while let Some(c) = chars.next() {
        match c {
            ' ' | '\t' | '\r' | '\n' | ';' | '{' | '}' => {
                tokens.extend((!word.is_empty()).then(|| Token::Word(std::mem::take(&mut word))));
                match c {
                    '\n' | ';' => tokens.push(Token::End),
                    '{' | '}' => tokens.push(Token::Word(vec![Piece::Bare(c.into())])),
                    _ => {}
                }
            }
            '#' if word.is_empty() => while chars.next_if(|&c| c != '\n').is_some() {},
            '\\' => word.extend(chars.next().filter(|&c| c != '\n').map(|c| Piece::Quoted(c.into()))),
            '\'' => {
                word.push(Piece::Quoted(std::iter::from_fn(|| chars.next_if(|&c| c != '\'')).collect()));
                chars.next().ok_or("a quote is not closed")?;
            }
            '"' => double_quoted(&mut chars, &mut word)?,
            '$' => word.push(variable(&mut chars, false)),
            _ => match word.last_mut() {
                Some(Piece::Bare(text)) => text.push(c),
                _ => word.push(Piece::Bare(c.into())),
            },
        }
    }
    tokens.extend((!word.is_empty()).then_some(Token::Word(word)));
    Ok(tokens)
}

fn double_quoted(chars: &mut Peekable<Chars>, word: &mut Word) -> Result<(), String> {
    let mut text = String::new();
    loop {
        match chars.next().ok_or("a quote is not closed")? {
            '"' => break,
            '$' => word.extend([Piece::Quoted(std::mem::take(&mut text)), variable(chars, true)]),
            '\\' if chars.next_if_eq(&'\n').is_some() => {}
            '\\' => text.push(chars.next_if(|c| matches!(c, '$' | '"' | '\\')).unwrap_or('\\')),
            c => text.push(c),
        }
    }
    word.push(Piece::Quoted(text));
    Ok(())
}

/// What follows a `$`.
pub(super) fn variable(chars: &mut Peekable<Chars>, quoted: bool) -> Piece {
    let name: String = if chars.next_if_eq(&'{').is_some() {
        chars.take_while(|&c| c != '}').collect()
    } else if let Some(special) = chars.next_if(|c| matches!(c, '?' | '#' | '@' | '*')) {
        special.into()
    } else {
        std::iter::from_fn(|| chars.next_if(|&c| c.is_ascii_alphanumeric() || c == '_')).collect()
    };
    if name.is_empty() { Piece::Quoted("$".into()) } else { Piece::Variable { name, quoted } }
}

fn keyword(word: &Word) -> &str {
    match word.as_slice() {
        [Piece::Bare(text)] => text,
        _ => "",
    }
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
}

impl Parser {
    /// Up to one of `ends`, which is returned. With none, up to the end of the script.
    fn block(&mut self, ends: &[&'static str], depth: u32) -> Result<(Block, &'static str), String> {
        if depth > MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} deep"));
        }
        let mut statements = Vec::new();
        while let Some(token) = self.tokens.next() {
            let Token::Word(first) = token else { continue };
            if let Some(end) = ends.iter().find(|&&end| end == keyword(&first)) {
                return Ok((statements.into(), end));
            }
            statements.push(self.statement(first, depth + 1)?);
        }
        ends.last().map_or(Ok((statements.into(), "")), |end| Err(format!("`{end}` is missing")))
    }

    fn statement(&mut self, first: Word, depth: u32) -> Result<Statement, String> {
        Ok(match keyword(&first) {
            "if" => {
                let (mut branches, mut next) = (Vec::new(), "elif");
                while next != "fi" {
                    let condition = if next == "elif" { self.block(&["then"], depth)?.0 } else { Block::default() };
                    let (body, end) = self.block(&["elif", "else", "fi"], depth)?;
                    branches.push((condition, body));
                    next = end;
                }
                Statement::If(branches)
            }
            "for" => {
                let mut words = self.words().into_iter();
                let variable = keyword(&words.next().unwrap_or_default()).to_owned();
                self.block(&["do"], depth)?;
                Statement::For { variable, values: words.skip(1).collect(), body: self.block(&["done"], depth)?.0 }
            }
            kind @ ("while" | "until") => {
                let condition = self.block(&["do"], depth)?.0;
                Statement::While { condition, wanted: kind == "while", body: self.block(&["done"], depth)?.0 }
            }
            kind => {
                let is_function = kind == "function";
                let words = std::iter::once(first).chain(self.words()).collect();
                while is_function && self.tokens.next_if(|token| matches!(token, Token::End)).is_some() {}
                match self.tokens.next_if(|token| matches!(token, Token::Word(word) if keyword(word) == "{")) {
                    Some(_) => Statement::Braced(words, self.block(&["}"], depth)?.0),
                    None => Statement::Command(words),
                }
            }
        })
    }

    /// Up to a brace or the end of the command.
    fn words(&mut self) -> Vec<Word> {
        let is_plain = |token: &Token| matches!(token, Token::Word(word) if !matches!(keyword(word), "{" | "}"));
        let mut words = Vec::new();
        while let Some(Token::Word(word)) = self.tokens.next_if(is_plain) {
            words.push(word);
        }
        words
    }
}
