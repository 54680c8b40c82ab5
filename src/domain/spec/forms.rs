//! Fields that take more than one form. Written by hand because serde's untagged enums lose the
//! path of an error.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

/// Builds a wrapper from whichever form was written.
trait Form<'de>: Sized {
    const EXPECTING: &'static str;

    fn from_inner<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error>;

    fn from_flag<E: de::Error>(flag: bool) -> Result<Self, E> {
        Self::from_inner(flag.into_deserializer())
    }

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Self::from_inner(text.into_deserializer())
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Self::from_inner(SeqAccessDeserializer::new(list))
    }
}

struct FormVisitor<F>(PhantomData<F>);

impl<'de, F: Form<'de>> Visitor<'de> for FormVisitor<F> {
    type Value = F;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(F::EXPECTING)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<F, E> {
        F::from_flag(flag)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<F, E> {
        F::from_inner(number.into_deserializer())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<F, E> {
        F::from_inner(number.into_deserializer())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<F, E> {
        F::from_inner(number.into_deserializer())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<F, E> {
        F::from_text(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<F, A::Error> {
        F::from_list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<F, A::Error> {
        F::from_inner(MapAccessDeserializer::new(table))
    }
}

macro_rules! deserialize_by_form {
    ($($wrapper:ident),*) => {$(
        impl<'de, T: Deserialize<'de>> Deserialize<'de> for $wrapper<T> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(FormVisitor(PhantomData))
            }
        }
    )*};
}

deserialize_by_form!(OneOrMany, OrOff, FlagOr, TextOr);

/// One value, or a list of them.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    One(#[schema(inline)] T),
    Many(#[schema(inline)] Vec<T>),
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

impl<T> std::ops::DerefMut for OneOrMany<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(one) => std::slice::from_mut(one),
            Self::Many(many) => many,
        }
    }
}

impl<'de, T: Deserialize<'de>> Form<'de> for OneOrMany<T> {
    const EXPECTING: &'static str = "one value or a list";

    fn from_inner<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error> {
        T::deserialize(inner).map(Self::One)
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self::Many)
    }
}

/// A value, or `false` to turn a default off.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OrOff<T> {
    Off,
    On(T),
}

impl<T> OrOff<T> {
    pub fn on(&self) -> Option<&T> {
        match self {
            Self::Off => None,
            Self::On(value) => Some(value),
        }
    }
}

impl<T: Serialize> Serialize for OrOff<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => false.serialize(serializer),
            Self::On(value) => value.serialize(serializer),
        }
    }
}

impl<'de, T: Deserialize<'de>> Form<'de> for OrOff<T> {
    const EXPECTING: &'static str = "a value, or false to turn it off";

    fn from_inner<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error> {
        T::deserialize(inner).map(Self::On)
    }

    fn from_flag<E: de::Error>(flag: bool) -> Result<Self, E> {
        if flag { Err(E::custom("give a value, or false to turn it off")) } else { Ok(Self::Off) }
    }
}

/// `true`, `false`, or a value.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum FlagOr<T> {
    Flag(bool),
    Value(#[schema(inline)] T),
}

impl<'de, T: Deserialize<'de>> Form<'de> for FlagOr<T> {
    const EXPECTING: &'static str = "true, false or a table";

    fn from_inner<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error> {
        T::deserialize(inner).map(Self::Value)
    }

    fn from_flag<E: de::Error>(flag: bool) -> Result<Self, E> {
        Ok(Self::Flag(flag))
    }
}

/// Text, or a table.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum TextOr<T> {
    Text(String),
    Table(#[schema(inline)] T),
}

impl<'de, T: Deserialize<'de>> Form<'de> for TextOr<T> {
    const EXPECTING: &'static str = "text or a table";

    fn from_inner<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error> {
        T::deserialize(inner).map(Self::Table)
    }

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.into()))
    }

    fn from_list<A: SeqAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(de::Error::custom("expected text or a table, not a list"))
    }
}

/// Reads null as the default, since many clients send it for a field that they leave unset.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Reads a list of texts, of which one may stand alone.
pub fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Option::<OneOrMany<String>>::deserialize(deserializer)?.map_or_else(Vec::new, |texts| texts.to_vec()))
}
