//! What a closure has captured, in a form that parallel tasks can share.
//!
//! Rhai copies a list or map whenever it is passed on, and cannot share one between threads. So each task
//! gets read-only captures of its own, and large data in them is a counted reference to one frozen copy.
//! A script that changes a copy of such data gets real data at that moment, one level at a time.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;

use khost_host::Result;
use rhai::{Array, Dynamic, Engine, EvalAltResult, FnPtr, INT, ImmutableString, Map, Module, Position};

use super::{Outcome, values};
use crate::run::{DEEPEST_VALUE, too_deep_value};

/// Data with fewer values than this is cheaper to copy.
const LARGE: usize = 256;

#[derive(Clone)]
pub struct FrozenList(Arc<Dynamic>);

#[derive(Clone)]
pub struct FrozenMap(Arc<Dynamic>);

/// A captured variable, until [`issue`] makes a variable of it again.
#[derive(Clone)]
struct Capture(Arc<Dynamic>);

/// The list or map behind a frozen value.
pub fn content(value: &Dynamic) -> Option<Arc<Dynamic>> {
    let list = value.read_lock::<FrozenList>().map(|list| list.0.clone());
    list.or_else(|| value.read_lock::<FrozenMap>().map(|map| map.0.clone()))
}

/// Remembers each variable by its address, since many closures may capture the same one.
#[derive(Default)]
pub struct Freezer(HashMap<usize, Capture>);

impl Freezer {
    /// Cuts the closures in a value off from the variables that they share with the script.
    pub fn detach(&mut self, value: &mut Dynamic) -> Result<()> {
        self.visit(value, 0, false).map(drop)
    }

    /// Returns how many values there are in it, or nothing when a function is among them.
    fn visit(&mut self, value: &mut Dynamic, depth: usize, is_captured: bool) -> Result<Option<usize>> {
        if depth > DEEPEST_VALUE {
            return Err(too_deep_value());
        }
        if value.is_shared() {
            let address = value.read_lock::<Dynamic>().map_or(0, |inner| std::ptr::from_ref(&*inner).addr());
            if !self.0.contains_key(&address) {
                let mut copy = value.flatten_clone();
                self.visit(&mut copy, depth + 1, true)?;
                self.0.insert(address, Capture(copy.into()));
            }
            *value = Dynamic::from(self.0[&address].clone());
            return Ok(None);
        }
        let mut size = (!value.is_fnptr()).then_some(1);
        each_part(value, &mut |part| {
            size = size.zip(self.visit(part, depth + 1, is_captured)?).map(|(size, more)| size + more);
            Ok(())
        })?;
        if is_captured && size.is_some_and(|size| size >= LARGE) {
            let content = Arc::new(value.take());
            *value = if content.is_map() {
                Dynamic::from(FrozenMap(content))
            } else {
                Dynamic::from(FrozenList(content))
            };
        }
        Ok(size)
    }
}

fn each_part(value: &mut Dynamic, visit: &mut dyn FnMut(&mut Dynamic) -> Result<()>) -> Result<()> {
    if let Some(mut map) = value.write_lock::<Map>() {
        return map.values_mut().try_for_each(visit);
    }
    if let Some(mut items) = value.write_lock::<Array>() {
        return items.iter_mut().try_for_each(visit);
    }
    value.write_lock::<FnPtr>().map_or(Ok(()), |mut function| function.iter_curry_mut().try_for_each(visit))
}

/// Gives the detached closures in a value read-only variables of their own.
pub fn issue(value: &mut Dynamic) -> Result<()> {
    let Some(mut copy) = value.read_lock::<Capture>().map(|capture| Dynamic::clone(&capture.0)) else {
        return each_part(value, &mut issue);
    };
    issue(&mut copy)?;
    *value = copy.into_read_only().into_shared();
    Ok(())
}

fn part(content: &Dynamic, key: &Dynamic) -> Outcome {
    let mismatch = |wanted: &str, got: &str| {
        EvalAltResult::ErrorMismatchDataType(wanted.into(), got.into(), Position::NONE)
    };
    if let Some(map) = content.read_lock::<Map>() {
        let key = key.as_immutable_string_ref().map_err(|got| mismatch("string", got))?;
        let missing = || EvalAltResult::ErrorPropertyNotFound(key.to_string(), Position::NONE).into();
        return map.get(key.as_str()).cloned().ok_or_else(missing);
    }
    let items = content.as_array_ref().map_err(|got| mismatch("array", got))?;
    let index = key.as_int().map_err(|got| mismatch("i64", got))?;
    let missing = || EvalAltResult::ErrorArrayBounds(items.len(), index, Position::NONE).into();
    items.get(offset(index, items.len())).cloned().ok_or_else(missing)
}

/// A negative index counts from the end.
fn offset(index: INT, length: usize) -> usize {
    usize::try_from(index).unwrap_or_else(|_| length.wrapping_sub(index.unsigned_abs() as usize))
}

fn get(frozen: &Dynamic, key: &Dynamic) -> Outcome {
    part(&content(frozen).unwrap_or_default(), key)
}

fn set(frozen: &mut Dynamic, key: &Dynamic, new: Dynamic) -> Outcome<()> {
    let content = content(frozen).unwrap_or_default();
    match part(&content, key) {
        // Rhai writes a part back after any method call on it, such as `len`.
        Ok(old) if is_same(&old, &new) => return Ok(()),
        Err(error) if !matches!(*error, EvalAltResult::ErrorPropertyNotFound(..)) => return Err(error),
        _ if frozen.is_read_only() => {
            return Err(EvalAltResult::ErrorAssignmentToConstant(String::new(), Position::NONE).into());
        }
        _ => *frozen = Dynamic::clone(&content),
    }
    if let Some(mut items) = frozen.write_lock::<Array>() {
        let at = offset(key.as_int().unwrap_or_default(), items.len());
        items[at] = new;
        return Ok(());
    }
    if let Some(mut map) = frozen.write_lock::<Map>() {
        map.insert(key.to_string().into(), new);
    }
    Ok(())
}

fn is_same(old: &Dynamic, new: &Dynamic) -> bool {
    match (content(old), content(new)) {
        (Some(old), Some(new)) => Arc::ptr_eq(&old, &new),
        (None, None) => {
            values::to_data(old).is_ok_and(|old| values::to_data(new).is_ok_and(|new| old == new))
        }
        _ => false,
    }
}

pub fn register(engine: &mut Engine) {
    let (list, map, any) = (TypeId::of::<FrozenList>(), TypeId::of::<FrozenMap>(), TypeId::of::<Dynamic>());
    let mut module = Module::new();
    // Marked pure, or Rhai would refuse even the writes that change nothing.
    let mut add = |name: &str, types: &[TypeId], body: fn(&mut [&mut Dynamic]) -> Outcome| {
        let func = Arc::new(move |_: Option<rhai::NativeCallContext>, arguments: &mut [&mut Dynamic]| {
            body(arguments)
        });
        let function = rhai::RhaiFunc::Method { func, has_context: false, is_pure: true, is_volatile: true };
        rhai::FuncRegistration::new(name).set_into_module_raw(&mut module, types, function);
    };
    for frozen in [list, map] {
        add("index$get$", &[frozen, any], |given| get(given[0], given[1]));
        add("index$set$", &[frozen, any, any], |given| {
            let (key, new) = (given[1].take(), given[2].take());
            set(given[0], &key, new).map(Dynamic::from)
        });
    }
    // Every custom type has a property `tag`, which would hide the key.
    add("get$tag", &[map], |given| get(given[0], &"tag".into()));
    for new in [any, TypeId::of::<INT>()] {
        add("set$tag", &[map, new], |given| {
            let new = given[1].take();
            set(given[0], &"tag".into(), new).map(Dynamic::from)
        });
    }
    module.set_iter(list, |list| {
        let content = content(&list).unwrap_or_default();
        Box::new((0..).map_while(move |index| content.as_array_ref().ok()?.get(index).cloned()))
    });

    // The look-ups that tasks make most need no copy.
    let list_length = |list: &mut FrozenList| list.0.as_array_ref().map_or(0, |items| items.len() as INT);
    engine
        .register_global_module(module.into())
        .register_type_with_name::<FrozenList>("array")
        .register_type_with_name::<FrozenMap>("map")
        .register_fn("len", list_length)
        .register_fn("get$len", list_length)
        .register_fn("len", |map: &mut FrozenMap| map.0.as_map_ref().map_or(0, |map| map.len() as INT))
        .register_fn("get", |map: &mut FrozenMap, key: ImmutableString| {
            part(&map.0, &key.into()).unwrap_or_default()
        })
        .register_fn("contains", |map: &mut FrozenMap, key: &str| {
            map.0.as_map_ref().is_ok_and(|map| map.contains_key(key))
        });
}
