//! A connection to one pool, and the key-value maps of its objects.

use super::{Api, Failure, Handle, call, text};
use std::ffi::{CStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

const CREATE_IDEMPOTENT: c_int = 0;
const COMPARE_EQUAL: u8 = 1;
const PAGE: u64 = 1000;

pub(crate) struct Settings<'a> {
    pub(crate) user: &'a str,
    pub(crate) conf: &'a Path,
    /// These override the file.
    pub(crate) options: &'a [(&'a str, &'a [u8])],
    pub(crate) pool: &'a str,
    pub(crate) namespace: &'a str,
}

/// A change to an object's map, made whole or not at all. An absent key counts as empty, and an empty value removes one.
#[derive(Default)]
pub(crate) struct Edit {
    pub(crate) expect: Vec<(String, Vec<u8>)>,
    pub(crate) set: Vec<(String, Vec<u8>)>,
}

type Entries = Vec<(String, Vec<u8>)>;

pub(crate) struct Client {
    pub(super) api: &'static Api,
    cluster: Handle,
    pub(super) pool: Handle,
    address: String,
}

// SAFETY: librados locks its handles itself.
unsafe impl Send for Client {}
// SAFETY: likewise.
unsafe impl Sync for Client {}

impl Client {
    pub(crate) fn connect(api: &'static Api, settings: &Settings) -> Result<Self, Failure> {
        let (user, conf) = (text(format!("client.{}", settings.user))?, text(settings.conf.as_os_str().as_bytes())?);
        let (pool, namespace) = (text(settings.pool)?, text(settings.namespace)?);
        let (mut cluster, mut address) = (null_mut(), null_mut());
        // SAFETY: each handle is used only after the call that made it succeeded, and the strings outlive the calls.
        unsafe {
            call!(api, rados_create2(&mut cluster, c"ceph".as_ptr(), user.as_ptr(), 0))?;
            let mut client = Self { api, cluster, pool: null_mut(), address: String::new() };
            call!(api, rados_conf_read_file(cluster, conf.as_ptr()))?;
            for (name, value) in settings.options {
                call!(api, rados_conf_set(cluster, text(name)?.as_ptr(), text(value)?.as_ptr()))?;
            }
            call!(api, rados_connect(cluster))?;
            call!(api, rados_ioctx_create(cluster, pool.as_ptr(), &mut client.pool))?;
            (api.rados_ioctx_set_namespace)(client.pool, namespace.as_ptr());
            // In a full pool, fail what needs space and allow what frees it, where by default both would wait.
            (api.rados_set_pool_full_try)(client.pool);
            call!(api, rados_getaddrs(cluster, &mut address))?;
            client.address = CStr::from_ptr(address).to_string_lossy().into_owned();
            (api.rados_buffer_free)(address);
            Ok(client)
        }
    }

    /// `IP:0/NONCE`, which no other connection has.
    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    /// Every OSD that takes a later request from this client will refuse that one.
    pub(crate) fn blocklist(&self, address: &str, seconds: u32) -> Result<(), Failure> {
        let address = text(address)?;
        // SAFETY: the handle is live. The address is only read, though it is not declared `const`.
        unsafe {
            call!(self.api, rados_blocklist_add(self.cluster, address.as_ptr().cast_mut(), seconds))?;
            call!(self.api, rados_wait_for_latest_osdmap(self.cluster)).map(drop)
        }
    }

    pub(crate) fn ask_monitor(&self, command: &CStr) -> Result<Vec<u8>, Failure> {
        let (mut command, mut reply, mut length) = (command.as_ptr(), null_mut(), 0);
        // SAFETY: the input and the status text may be null. The reply is copied before it is freed.
        unsafe {
            let result = call!(
                self.api,
                rados_mon_command(
                    self.cluster,
                    &mut command,
                    1,
                    null(),
                    0,
                    &mut reply,
                    &mut length,
                    null_mut(),
                    null_mut()
                )
            );
            let copy = copy(reply, length);
            (self.api.rados_buffer_free)(reply);
            result.map(|_| copy)
        }
    }

    /// Fails with `CANCELED` if a value is not as expected.
    pub(crate) fn edit(&self, object: &CStr, edit: &Edit) -> Result<(), Failure> {
        let keys = |entries: &Entries| entries.iter().map(|(key, _)| text(key)).collect::<Result<Vec<_>, _>>();
        let (api, expected, changed) = (self.api, keys(&edit.expect)?, keys(&edit.set)?);
        // SAFETY: the operation copies its keys and values, and is released once, after it has run.
        unsafe {
            let operation = (api.rados_create_write_op)();
            (api.rados_write_op_create)(operation, CREATE_IDEMPOTENT, null());
            for (key, (_, value)) in expected.iter().zip(&edit.expect) {
                let (bytes, length) = (value.as_ptr().cast(), value.len());
                (api.rados_write_op_omap_cmp)(operation, key.as_ptr(), COMPARE_EQUAL, bytes, length, null_mut());
            }
            for (key, (_, value)) in changed.iter().zip(&edit.set) {
                if value.is_empty() {
                    (api.rados_write_op_omap_rm_keys)(operation, &key.as_ptr(), 1);
                } else {
                    (api.rados_write_op_omap_set)(operation, &key.as_ptr(), &value.as_ptr().cast(), &value.len(), 1);
                }
            }
            let result = call!(api, rados_write_op_operate(operation, self.pool, object.as_ptr(), null_mut(), 0));
            (api.rados_release_write_op)(operation);
            result.map(drop)
        }
    }

    /// Empty if the key is absent.
    pub(crate) fn get(&self, object: &CStr, key: &str) -> Result<Vec<u8>, Failure> {
        let key = text(key)?;
        // SAFETY: the arguments are `read`'s, and the key is copied.
        let mut found = self.read(object, |operation, entries, status| unsafe {
            (self.api.rados_read_op_omap_get_vals_by_keys)(operation, &key.as_ptr(), 1, entries, status);
        })?;
        Ok(found.pop().map(|(_, value)| value).unwrap_or_default())
    }

    /// In the order of their keys, read a page at a time.
    pub(crate) fn entries(&self, object: &CStr, prefix: &str) -> Result<Entries, Failure> {
        let (prefix, mut all, mut more) = (text(prefix)?, Entries::new(), 1);
        while more != 0 {
            let (after, more) = (text(all.last().map_or("", |(key, _)| key))?, &raw mut more);
            // SAFETY: the arguments are `read`'s, and `more` outlives the operation.
            all.extend(self.read(object, |operation, entries, status| unsafe {
                let (after, prefix) = (after.as_ptr(), prefix.as_ptr());
                (self.api.rados_read_op_omap_get_vals2)(operation, after, prefix, PAGE, entries, more, status);
            })?);
        }
        Ok(all)
    }

    /// `ask` must add one step to the operation, which makes an iterator.
    fn read(&self, object: &CStr, ask: impl FnOnce(Handle, *mut Handle, *mut c_int)) -> Result<Entries, Failure> {
        let (api, mut iterator, mut status, mut entries) = (self.api, null_mut(), 0, Vec::new());
        // SAFETY: what the iterator lends is copied before it ends, and a null key marks its end.
        unsafe {
            let operation = (api.rados_create_read_op)();
            ask(operation, &raw mut iterator, &raw mut status);
            let result = call!(api, rados_read_op_operate(operation, self.pool, object.as_ptr(), 0));
            let result = result.and_then(|_| super::check("rados_read_op_omap", status as isize));
            let (mut key, mut value, mut key_length, mut length) = (null_mut(), null_mut(), 0, 0);
            while result.is_ok()
                && (api.rados_omap_get_next2)(iterator, &mut key, &mut value, &mut key_length, &mut length) == 0
                && !key.is_null()
            {
                entries.push((String::from_utf8_lossy(&copy(key, key_length)).into_owned(), copy(value, length)));
            }
            (api.rados_omap_get_end)(iterator);
            (api.rados_release_read_op)(operation);
            result.map(|_| entries)
        }
    }
}

/// # Safety
/// `bytes` is null, or points to `length` bytes.
unsafe fn copy(bytes: *const c_char, length: usize) -> Vec<u8> {
    // SAFETY: as the caller promises.
    if bytes.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(bytes.cast(), length) }.to_vec() }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: images keep their client alive, so nothing uses these handles.
        unsafe {
            if !self.pool.is_null() {
                (self.api.rados_ioctx_destroy)(self.pool);
            }
            (self.api.rados_shutdown)(self.cluster);
        }
    }
}
