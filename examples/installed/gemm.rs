//! A matrix product from Rust: on the GPU if there is one, and otherwise on the CPU.
//!
//!     rustc --edition 2021 gemm.rs $(pkg-config --libs kiln)

use std::ffi::{c_char, c_void, CStr};
use std::mem::{size_of, size_of_val, zeroed};
use std::ptr::{null, null_mut};

const CPU: i32 = -1;
const FLOAT32: i32 = 1;
const OP_GEMM: i32 = 5;

#[repr(C)]
struct Header([u32; 4]);

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    dtype: i32,
    device: i32,
    rank: i32,
    reserved: i32,
    shape: [i64; 8],
    strides: [i64; 8],
}

/// The start of `kiln_gemm_args`. The fields that it leaves out take their defaults.
#[repr(C)]
struct GemmArgs {
    header: Header,
    a: Tensor,
    b: Tensor,
    bias: Tensor,
    c: Tensor,
    out: Tensor,
}

extern "C" {
    fn kiln_last_error() -> *const c_char;
    fn kiln_gpu_count() -> i32;
    fn kiln_tensor_view(data: *mut c_void, dtype: i32, device: i32, rank: i32, shape: *const i64) -> Tensor;
    fn kiln_allocate(device: i32, bytes: u64, memory: *mut *mut c_void) -> i32;
    fn kiln_free(device: i32, memory: *mut c_void);
    fn kiln_copy(to: *mut c_void, to_device: i32, from: *const c_void, device: i32, bytes: u64, stream: *mut c_void) -> i32;
    fn kiln_context_create(settings: *const c_void, context: *mut *mut c_void) -> i32;
    fn kiln_context_destroy(context: *mut c_void);
    fn kiln_args_init(args: *mut Header, operation: i32, size: usize) -> i32;
    fn kiln_run(context: *mut c_void, args: *const Header, options: *const c_void) -> i32;
}

fn check(status: i32) -> Result<(), String> {
    match status {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(kiln_last_error()) }.to_string_lossy().into()),
    }
}

unsafe fn upload(device: i32, values: &[f32], shape: [i64; 2]) -> Result<Tensor, String> {
    let bytes = size_of_val(values) as u64;
    let mut matrix = kiln_tensor_view(null_mut(), FLOAT32, device, 2, shape.as_ptr());
    check(kiln_allocate(device, bytes, &mut matrix.data))?;
    check(kiln_copy(matrix.data, device, values.as_ptr().cast(), CPU, bytes, null_mut()))?;
    Ok(matrix)
}

fn main() -> Result<(), String> {
    let mut out = [0f32; 4];
    unsafe {
        let device = if kiln_gpu_count() > 0 { 0 } else { CPU };
        let mut gemm: GemmArgs = zeroed();
        check(kiln_args_init((&mut gemm as *mut GemmArgs).cast(), OP_GEMM, size_of::<GemmArgs>()))?;
        gemm.a = upload(device, &[1., 2., 3., 4., 5., 6.], [2, 3])?;
        gemm.b = upload(device, &[7., 8., 9., 10., 11., 12.], [3, 2])?;
        gemm.out = upload(device, &out, [2, 2])?;

        let mut context = null_mut();
        check(kiln_context_create(null(), &mut context))?;
        check(kiln_run(context, (&gemm as *const GemmArgs).cast(), null()))?;
        let bytes = size_of_val(&out) as u64;
        check(kiln_copy(out.as_mut_ptr().cast(), CPU, gemm.out.data, device, bytes, null_mut()))?;

        kiln_context_destroy(context);
        for matrix in [gemm.a, gemm.b, gemm.out] {
            kiln_free(device, matrix.data);
        }
    }
    println!("{out:?}");
    Ok(())
}
