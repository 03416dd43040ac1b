//! librados and librbd, loaded at run time. All of this crate's `unsafe` is in this module.
//!
//! Both libraries allow a handle to be used from many threads at once.

mod rados;
mod rbd;

pub(crate) use rados::{Client, Edit, Settings};
pub(crate) use rbd::Image;

use libloading::Library;
use rustix::io::Errno;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::LazyLock;

type Handle = *mut c_void;
type Text = *const c_char;
type Progress = unsafe extern "C" fn(done: u64, total: u64, context: *mut c_void) -> c_int;
type Extent = unsafe extern "C" fn(offset: u64, length: usize, exists: c_int, context: *mut c_void) -> c_int;

/// `rbd_image_watcher_t`.
#[repr(C)]
struct Watcher {
    address: *mut c_char,
    id: i64,
    cookie: u64,
}

macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            /// librbd links librados, so one handle finds the symbols of both.
            fn load(file: &str) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of librados.h and librbd.h, and the library outlives the pointers.
                unsafe {
                    let library = Library::new(file)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

api! {
    fn rados_create2(*mut Handle, Text, Text, u64) -> c_int;
    fn rados_conf_read_file(Handle, Text) -> c_int;
    fn rados_conf_set(Handle, Text, Text) -> c_int;
    fn rados_connect(Handle) -> c_int;
    fn rados_shutdown(Handle);
    fn rados_getaddrs(Handle, *mut *mut c_char) -> c_int;
    fn rados_blocklist_add(Handle, *mut c_char, u32) -> c_int;
    fn rados_wait_for_latest_osdmap(Handle) -> c_int;
    fn rados_mon_command(
        Handle, *mut Text, usize, Text, usize, *mut *mut c_char, *mut usize, *mut *mut c_char, *mut usize
    ) -> c_int;
    fn rados_buffer_free(*mut c_char);
    fn rados_ioctx_create(Handle, Text, *mut Handle) -> c_int;
    fn rados_ioctx_destroy(Handle);
    fn rados_ioctx_set_namespace(Handle, Text);
    fn rados_set_pool_full_try(Handle);
    fn rados_create_write_op() -> Handle;
    fn rados_release_write_op(Handle);
    fn rados_write_op_create(Handle, c_int, Text);
    fn rados_write_op_omap_cmp(Handle, Text, u8, Text, usize, *mut c_int);
    fn rados_write_op_omap_set(Handle, *const Text, *const Text, *const usize, usize);
    fn rados_write_op_omap_rm_keys(Handle, *const Text, usize);
    fn rados_write_op_operate(Handle, Handle, Text, *mut c_void, c_int) -> c_int;
    fn rados_create_read_op() -> Handle;
    fn rados_release_read_op(Handle);
    fn rados_read_op_omap_get_vals2(Handle, Text, Text, u64, *mut Handle, *mut u8, *mut c_int);
    fn rados_read_op_omap_get_vals_by_keys(Handle, *const Text, usize, *mut Handle, *mut c_int);
    fn rados_read_op_operate(Handle, Handle, Text, c_int) -> c_int;
    fn rados_omap_get_next2(Handle, *mut *mut c_char, *mut *mut c_char, *mut usize, *mut usize) -> c_int;
    fn rados_omap_get_end(Handle);
    fn rbd_namespace_exists(Handle, Text, *mut bool) -> c_int;
    fn rbd_image_options_create(*mut Handle);
    fn rbd_image_options_destroy(Handle);
    fn rbd_image_options_set_uint64(Handle, c_int, u64) -> c_int;
    fn rbd_create4(Handle, Text, u64, Handle) -> c_int;
    fn rbd_clone3(Handle, Text, Text, Handle, Text, Handle) -> c_int;
    fn rbd_remove(Handle, Text) -> c_int;
    fn rbd_open(Handle, Text, *mut Handle, Text) -> c_int;
    fn rbd_open_read_only(Handle, Text, *mut Handle, Text) -> c_int;
    fn rbd_close(Handle) -> c_int;
    fn rbd_read(Handle, u64, usize, *mut c_char) -> isize;
    fn rbd_write(Handle, u64, usize, Text) -> isize;
    fn rbd_write_zeroes(Handle, u64, usize, c_int, c_int) -> isize;
    fn rbd_flush(Handle) -> c_int;
    fn rbd_get_size(Handle, *mut u64) -> c_int;
    fn rbd_get_flags(Handle, *mut u64) -> c_int;
    fn rbd_get_overlap(Handle, *mut u64) -> c_int;
    fn rbd_metadata_set(Handle, Text, Text) -> c_int;
    fn rbd_resize2(Handle, u64, bool, Progress, *mut c_void) -> c_int;
    fn rbd_snap_create2(Handle, Text, u32, Progress, *mut c_void) -> c_int;
    fn rbd_snap_remove(Handle, Text) -> c_int;
    fn rbd_flatten_with_progress(Handle, Progress, *mut c_void) -> c_int;
    fn rbd_lock_acquire(Handle, c_int) -> c_int;
    fn rbd_diff_iterate2(Handle, Text, u64, u64, u8, u8, Extent, *mut c_void) -> c_int;
    fn rbd_watchers_list(Handle, *mut Watcher, *mut usize) -> c_int;
    fn rbd_watchers_list_cleanup(*mut Watcher, usize);
}

/// Never unloaded, since the libraries start threads.
pub(crate) fn api() -> Result<&'static Api, String> {
    static API: LazyLock<Result<Api, libloading::Error>> = LazyLock::new(|| Api::load("librbd.so.1"));
    API.as_ref().map_err(|error| std::error::Error::source(error).unwrap_or(error).to_string())
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{call}: {errno}")]
pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) errno: Errno,
}

impl Failure {
    /// Ceph's `EBLOCKLISTED`: this client can do nothing more, and another must be connected.
    pub(crate) fn is_blocklisted(self) -> bool {
        self.errno == Errno::SHUTDOWN
    }
}

/// Calls a function that returns a negative error number, or else a count.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        super::check(stringify!($name), ($api.$name)($($argument),*) as isize)
    };
}
use call;

fn check(call: &'static str, result: isize) -> Result<usize, Failure> {
    let errno = || i32::try_from(-result).map_or(Errno::IO, Errno::from_raw_os_error);
    usize::try_from(result).map_err(|_| Failure { call, errno: errno() })
}

fn text(bytes: impl AsRef<[u8]>) -> Result<CString, Failure> {
    CString::new(bytes.as_ref()).map_err(|_| Failure { call: "a name with a NUL", errno: Errno::INVAL })
}
