//! Statements, parameters and rows that mean the same on SQLite and PostgreSQL.
//!
//! Write `$1`, `$2`, …. Text that only PostgreSQL is to see goes in a comment: `/*pg FOR UPDATE*/`.

use std::borrow::Cow;
use std::fmt::Write;

use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row as _, Sqlite, Type};

use super::{Error, Result};
use crate::domain::input::from_stored;
use crate::domain::time::Time;

/// Builds a [`Sql`] from a literal and its parameters.
macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::store::sql::Sql { text: $text.into(), params: vec![$($param.into()),*] }
    };
}

/// Builds one row of parameters.
macro_rules! params {
    ($($param:expr),* $(,)?) => {
        [$($crate::store::sql::Param::from($param)),*]
    };
}

/// Nulls carry a type, because PostgreSQL wants one.
#[derive(Debug, Clone)]
pub enum Param<'a> {
    Int(Option<i64>),
    Real(Option<f64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
}

impl Param<'_> {
    /// A null of the same type.
    pub fn null(&self) -> Param<'static> {
        match self {
            Param::Int(_) => Param::Int(None),
            Param::Real(_) => Param::Real(None),
            Param::Text(_) => Param::Text(None),
            Param::Bytes(_) => Param::Bytes(None),
        }
    }
}

macro_rules! into_param {
    ($($type:ty => $variant:ident($convert:expr),)*) => {$(
        impl<'a> From<$type> for Param<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$type>> for Param<'a> {
            fn from(value: Option<$type>) -> Self {
                Param::$variant(value.map($convert))
            }
        }
    )*};
}

into_param! {
    i64 => Int(i64::from),
    u64 => Int(|count| i64::try_from(count).unwrap_or(i64::MAX)),
    usize => Int(|count| i64::try_from(count).unwrap_or(i64::MAX)),
    Time => Int(|time| time.0),
    f64 => Real(f64::from),
    &'a str => Text(Cow::from),
    &'a String => Text(Cow::from),
    String => Text(Cow::from),
    &'a [u8] => Bytes(std::convert::identity),
}

#[derive(Debug, Clone)]
pub struct Sql<'a> {
    pub text: Cow<'static, str>,
    pub params: Vec<Param<'a>>,
}

impl<'a> Sql<'a> {
    /// Appends `text`, in which each `?` stands for the next of `params`.
    pub fn push<const N: usize>(&mut self, text: &str, params: [Param<'a>; N]) -> &mut Self {
        let (mut pieces, whole) = (text.split('?'), self.text.to_mut());
        whole.push_str(pieces.next().unwrap_or_default());
        for (piece, param) in pieces.zip(params) {
            self.params.push(param);
            _ = write!(whole, "${}{piece}", self.params.len());
        }
        self
    }
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T>
    where
        T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        Ok(match self {
            Row::Sqlite(row) => row.try_get(column),
            Row::Postgres(row) => row.try_get(column),
        }?)
    }

    /// A column that is never negative.
    pub fn count(&self, column: usize) -> Result<u64> {
        self.get(column).map(i64::unsigned_abs)
    }

    pub fn time(&self, column: usize) -> Result<Option<Time>> {
        Ok(self.get::<Option<i64>>(column)?.map(Time))
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(from_stored(self.get(column)?)?)
    }

    /// A column that holds one of an enum's words.
    pub fn word<T: std::str::FromStr<Err = String>>(&self, column: usize) -> Result<T> {
        self.get::<&str>(column)?.parse().map_err(Error::Unreadable)
    }
}

/// A value as the store keeps it.
pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only text keys")
}

/// One page of a list.
#[derive(Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` to get the next page. Null on the last.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// From up to `limit + 1` items with their cursors; the extra one only shows that there is more.
    pub fn of(mut found: Vec<(i64, T)>, limit: usize) -> Page<T> {
        let more = found.len() > limit;
        found.truncate(limit);
        let next = found.last().filter(|_| more).map(|(cursor, _)| cursor.to_string());
        Page { items: found.into_iter().map(|(_, item)| item).collect(), next }
    }

    pub fn empty() -> Page<T> {
        Page { items: Vec::new(), next: None }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

/// Which page is wanted.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub after: Option<i64>,
    pub limit: usize,
}

impl Window {
    pub fn first(limit: usize) -> Window {
        Window { after: None, limit }
    }
}
