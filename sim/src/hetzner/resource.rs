//! The endpoints that every kind of resource has, around what each kind does its own way.

use std::marker::PhantomData;

use serde_json::{Value, json};

use super::Id;
use super::actions::Job;
use super::error::{ApiError, Result, require, valid, within};
use super::labels::{self, Labels, Selector};
use super::project::{Call, Project, Row, Stored};
use super::request::{Body, Query, Reply, fields};
use crate::World;
use crate::world::timestamp;

pub trait Resource: Stored {
    const HAS_PROTECTION: bool = true;
    /// How many a project may have unless the options say otherwise.
    const QUOTA: usize = usize::MAX;

    /// The fields of a reply other than id, name, labels, creation time and protection.
    fn render(row: &Row<Self>, project: &Project, world: &World) -> Value;

    fn create(call: &mut Call, body: Body) -> Result<Reply>;

    /// Deletes a resource that exists and is neither protected nor locked.
    fn delete(call: &mut Call, id: Id) -> Result<Reply>;

    /// Runs `POST /<kind>/<id>/actions/<action>` on a resource that exists and is not locked.
    fn act(_call: &mut Call, _id: Id, action: &str, _body: Body) -> Result<Reply> {
        Err(unknown_action(action))
    }

    fn is_valid_name(name: &str) -> bool {
        (1..=128).contains(&name.chars().count()) && name.trim() == name
    }

    /// Whether the filters of a list, other than name and labels, let it through.
    fn admitted(&self, _query: &Query) -> bool {
        true
    }

    /// Takes the rest of an update's body, once name and labels are found valid.
    fn update(_row: &mut Row<Self>, body: Body) -> Result<()> {
        body.finish()
    }

    /// Reads the body of `change_protection`.
    fn protection(row: &Row<Self>, body: Body) -> Result<bool> {
        fields!(body => delete: Option<bool>);
        Ok(delete.unwrap_or(row.protected))
    }

    /// Refuses a change while one of the resource's actions is running.
    fn check_idle(project: &Project, id: Id) -> Result<()> {
        let message = format!("{} is locked by a running action", Self::KIND.singular());
        require(!project.locks.contains_key(&id), "locked", &message)
    }
}

pub fn unknown_action(action: &str) -> ApiError {
    ApiError::new("not_found", format!("the action '{action}' does not exist, or is not simulated"))
}

pub fn render<T: Resource>(row: &Row<T>, project: &Project, world: &World) -> Value {
    let mut whole =
        json!({ "id": row.id, "name": row.name, "labels": row.labels, "created": timestamp(row.created) });
    if T::HAS_PROTECTION {
        whole["protection"] = json!({ "delete": row.protected });
    }
    if let (Value::Object(whole), Value::Object(particular)) = (&mut whole, T::render(row, project, world)) {
        whole.extend(particular);
    }
    whole
}

impl Call<'_> {
    /// Checks the name, the labels and the quota for a new resource.
    pub fn admit<T: Resource>(&self, name: &str, labels: &Option<Labels>) -> Result<()> {
        labels.iter().try_for_each(labels::check)?;
        self.check_name::<T>(name, None)?;
        self.check_quota::<T>(1)
    }

    pub fn check_quota<T: Resource>(&self, more: usize) -> Result<()> {
        let quota = self.world.options.limits.get(&T::KIND).copied().unwrap_or(T::QUOTA);
        within(T::table(self).iter().len() + more, quota, &format!("{}_limit", T::KIND.singular()))
    }

    fn check_name<T: Resource>(&self, name: &str, own_id: Option<Id>) -> Result<()> {
        valid(T::is_valid_name(name), "name", &format!("is not a valid {} name", T::KIND.singular()))?;
        match T::table(self).named(name) {
            Some(other) if Some(other.id) != own_id => Err(ApiError::not_unique("name")),
            _ => Ok(()),
        }
    }

    /// The reply that shows a resource just made.
    pub fn created<T: Resource>(&self, id: Id) -> Result<Reply> {
        Ok(Reply::created(T::KIND.singular(), render(T::table(self).get(id)?, self, self.world)))
    }

    /// A resource that a request may change now.
    pub fn idle<T: Resource>(&self, id: Id) -> Result<&Row<T>> {
        let row = T::table(self).get(id)?;
        T::check_idle(self, id)?;
        Ok(row)
    }
}

/// [`Resource`] without its type, for dispatch by [`super::Kind`].
pub trait Endpoints {
    fn all(&self, project: &Project, world: &World) -> Value;
    fn list(&self, call: &Call, query: &Query) -> Result<Reply>;
    fn get(&self, call: &Call, id: Id) -> Result<Reply>;
    fn create(&self, call: &mut Call, body: Body) -> Result<Reply>;
    fn update(&self, call: &mut Call, id: Id, body: Body) -> Result<Reply>;
    fn delete(&self, call: &mut Call, id: Id) -> Result<Reply>;
    fn act(&self, call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply>;
}

impl<T: Resource> Endpoints for PhantomData<T> {
    fn all(&self, project: &Project, world: &World) -> Value {
        T::table(project).iter().map(|row| render(row, project, world)).collect()
    }

    fn list(&self, call: &Call, query: &Query) -> Result<Reply> {
        let selector = query.one("label_selector").map(|text| Selector::try_from(text.to_owned()));
        let selector =
            selector.transpose().map_err(|problem| ApiError::invalid("label_selector", problem))?;
        let mut rows: Vec<&Row<T>> = match query.one("name") {
            Some(name) => T::table(call).named(name).into_iter().collect(),
            None => T::table(call).iter().collect(),
        };
        rows.retain(|row| row.admitted(query) && selector.as_ref().is_none_or(|it| it.matches(&row.labels)));
        query.sort(&mut rows, |field, left, right| match field {
            "id" | "created" => Some(left.id.cmp(&right.id)),
            "name" => Some(left.name.cmp(&right.name)),
            _ => None,
        })?;
        query.page(T::KIND.plural(), &rows, |row| render(row, call, call.world))
    }

    fn get(&self, call: &Call, id: Id) -> Result<Reply> {
        Ok(Reply { status: 200, ..call.created::<T>(id)? })
    }

    fn create(&self, call: &mut Call, body: Body) -> Result<Reply> {
        T::create(call, body)
    }

    fn update(&self, call: &mut Call, id: Id, mut body: Body) -> Result<Reply> {
        T::table(call).get(id)?;
        let (name, labels) = (body.take::<Option<String>>("name")?, body.take::<Option<Labels>>("labels")?);
        labels.iter().try_for_each(labels::check)?;
        name.iter().try_for_each(|name| call.check_name::<T>(name, Some(id)))?;
        let table = T::table_mut(call);
        T::update(table.get_mut(id)?, body)?;
        let row = table.remove(id)?;
        table.insert(Row { name: name.unwrap_or(row.name), labels: labels.unwrap_or(row.labels), ..row });
        self.get(call, id)
    }

    fn delete(&self, call: &mut Call, id: Id) -> Result<Reply> {
        let message = format!("{} deletion is protected", T::KIND.singular());
        require(!call.idle::<T>(id)?.protected, "protected", &message)?;
        T::delete(call, id)
    }

    fn act(&self, call: &mut Call, id: Id, action: &str, body: Body) -> Result<Reply> {
        let row = call.idle::<T>(id)?;
        if action != "change_protection" || !T::HAS_PROTECTION {
            return T::act(call, id, action, body);
        }
        let protected = T::protection(row, body)?;
        call.edit(id, Job::new(action, T::KIND, id), |row: &mut Row<T>| row.protected = protected)
    }
}
