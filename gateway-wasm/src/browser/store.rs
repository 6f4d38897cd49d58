//! What outlives the worker, in IndexedDB: whether the gateway is disabled, and the cursors of streams that are between
//! connections. Transactions run in the order in which they were made, across workers too, so a read needs no cache.

use js_sys::{Date, Function};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{IdbDatabase, IdbKeyRange, IdbObjectStore, IdbRequest, IdbTransactionMode};

use super::js::{self, from_byte_string, get, text, to_byte_string};
use crate::engine::Resume;

const DATABASE: &str = "tabwire";
const FORMAT: u32 = 1;
const SETTINGS: &str = "settings";
const MARKS: &str = "marks";

/// A mark's id starts with the time of its making, so one key range holds all that are older than this.
const MARK_LIFETIME: f64 = 30.0 * 24.0 * 3600.0 * 1000.0;

pub fn new_mark_id() -> String {
    format!("{}-{}", Date::now() as u64, (js_sys::Math::random() * 1e15) as u64)
}

#[derive(Clone)]
pub struct Store(IdbDatabase);

impl Store {
    pub async fn open() -> Result<Self, JsValue> {
        let request = js::scope().indexed_db()?.ok_or("there is no IndexedDB")?.open_with_u32(DATABASE, FORMAT)?;
        let opening = request.clone();
        let upgrade = Closure::<dyn Fn() -> Result<(), JsValue>>::new(move || {
            let database: IdbDatabase = opening.result()?.unchecked_into();
            [SETTINGS, MARKS].iter().try_for_each(|name| database.create_object_store(name).map(drop))
        });
        request.set_onupgradeneeded(Some(upgrade.as_ref().unchecked_ref()));
        let database: IdbDatabase = result(&request).await.map_err(name_newer_format)?.unchecked_into();
        // An open connection would block a later format's upgrade, and the tombstone's clean-up.
        database.set_onversionchange(Some(&get(&database, "close").unchecked_into::<Function>()));

        let store = Self(database);
        let expired = IdbKeyRange::upper_bound(&((Date::now() - MARK_LIFETIME) as u64).to_string().into())?;
        store.writable(MARKS)?.delete(&expired)?;
        Ok(store)
    }

    pub async fn is_disabled(&self) -> Result<bool, JsValue> {
        Ok(self.read(SETTINGS, "disabled").await?.is_truthy())
    }

    pub async fn set_disabled(&self, disabled: bool) -> Result<(), JsValue> {
        self.write(SETTINGS, "disabled", &disabled.into()).await
    }

    pub async fn save(&self, mark: &str, resume: &Resume) -> Result<(), JsValue> {
        let record = js::object(&[("cursor", to_byte_string(&resume.cursor).into()), ("retry", resume.retry.into())]);
        self.write(MARKS, mark, &record).await
    }

    /// Removes the record as it reads it, since the stream is about to move on.
    pub async fn take(&self, mark: &str) -> Result<Option<Resume>, JsValue> {
        let record = self.read(MARKS, mark).await?;
        if record.is_undefined() {
            return Ok(None);
        }
        self.forget(mark)?;
        let retry = get(&record, "retry").as_f64().map(|retry| retry as u32);
        Ok(Some(Resume { cursor: from_byte_string(&text(&record, "cursor")), retry }))
    }

    pub fn forget(&self, mark: &str) -> Result<(), JsValue> {
        self.writable(MARKS)?.delete(&mark.into()).map(drop)
    }

    async fn read(&self, table: &str, key: &str) -> Result<JsValue, JsValue> {
        result(&self.0.transaction_with_str(table)?.object_store(table)?.get(&key.into())?).await
    }

    /// Returns once the value is committed.
    async fn write(&self, table: &str, key: &str, value: &JsValue) -> Result<(), JsValue> {
        let table = self.writable(table)?;
        table.put_with_key(value, &key.into())?;
        let (transaction, (done, resolve, reject)) = (table.transaction(), js::deferred());
        transaction.set_oncomplete(Some(&resolve));
        transaction.set_onabort(Some(&reject));
        JsFuture::from(done).await.map(drop).map_err(|_| transaction.error().into())
    }

    fn writable(&self, table: &str) -> Result<IdbObjectStore, JsValue> {
        self.0.transaction_with_str_and_mode(table, IdbTransactionMode::Readwrite)?.object_store(table)
    }
}

async fn result(request: &IdbRequest) -> Result<JsValue, JsValue> {
    let (done, resolve, reject) = js::deferred();
    request.set_onsuccess(Some(&resolve));
    request.set_onerror(Some(&reject));
    JsFuture::from(done).await.map_err(|_| get(request, "error"))?;
    request.result()
}

fn name_newer_format(error: JsValue) -> JsValue {
    if text(&error, "name") != "VersionError" {
        return error;
    }
    format!("the database \"{DATABASE}\" has a newer format than {FORMAT}, which this worker reads").into()
}
