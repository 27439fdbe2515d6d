//! Redirects the calls that one loaded object makes to a function of another.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use crate::process::library::file_containing;

/// The tags of ELF's dynamic section that lead to the relocations and their symbols.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

#[repr(C)]
struct Relocation {
    offset: usize,
    symbol_and_type: usize,
    addend: isize,
}

/// The function `name` that the object with the address `in_module` would call.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
pub(super) unsafe fn imported_by<F>(in_module: *const (), name: &CStr) -> Option<F> {
    let path = CString::new(file_containing(in_module)?.as_os_str().as_bytes()).ok()?;
    // SAFETY: both are C strings, nothing new is loaded, and the type is the caller's promise.
    unsafe {
        // A preloaded library comes first. What a module of UCX's links is not in the global scope.
        // Before glibc 2.36, `RTLD_NEXT` would give a function's oldest version, with other structs.
        let mut found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if found.is_null() {
            let module = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            found = libc::dlsym(ptr::NonNull::new(module)?.as_ptr(), name.as_ptr());
        }
        // A program's own symbol can be a stub that leads back to the replacement.
        let is_stub =
            file_containing(found.cast()) == file_containing(Object::containing as *const ());
        (!found.is_null() && !is_stub).then(|| std::mem::transmute_copy(&found))
    }
}

/// A program or shared library, as it is loaded.
pub(super) struct Object {
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

impl Object {
    /// The object that has the code at `address`.
    pub(super) fn containing(address: usize) -> Option<Object> {
        unsafe extern "C" fn list(info: *mut dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and `all` is the vector below.
            unsafe {
                let segments = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                let object = Object { base: (*info).dlpi_addr as usize, segments: segments.into() };
                (*all.cast::<Vec<Object>>()).push(object);
            }
            0
        }
        let mut all = Vec::<Object>::new();
        // SAFETY: the vector outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(list), (&raw mut all).cast()) };
        all.into_iter().find(|object| object.spans(libc::PT_LOAD).any(|it| it.contains(&address)))
    }

    fn spans(&self, kind: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base + segment.p_vaddr as usize;
            start..start + segment.p_memsz as usize
        })
    }

    /// Makes the object call `replacement` for the function `name`. Returns whether it does now.
    ///
    /// # Safety
    ///
    /// The object must stay loaded during the call, and `replacement` be fit to stand in for `name`.
    pub(super) unsafe fn redirect(&self, name: &CStr, replacement: usize) -> bool {
        // SAFETY: the caller's promises. Each slot is the loader's place for that function's address.
        unsafe {
            let slots = self.slots_of(name).unwrap_or_default();
            !slots.is_empty() && slots.into_iter().all(|slot| self.overwrite(slot, replacement))
        }
    }

    /// # Safety
    ///
    /// The object must be loaded.
    unsafe fn slots_of(&self, name: &CStr) -> Option<Vec<usize>> {
        let dynamic = self.spans(libc::PT_DYNAMIC).next()?;
        // SAFETY: the loader has used these same tables, and keeps them mapped.
        unsafe {
            let entries: &[[usize; 2]] = slice::from_raw_parts(
                ptr::with_exposed_provenance(dynamic.start),
                dynamic.len() / 16,
            );
            let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
            // glibc has added the base to these already, and musl has not.
            let table = |tag| {
                let address = value(tag).map(|at| if at < self.base { self.base + at } else { at });
                address.map(ptr::with_exposed_provenance::<u8>)
            };
            let (symbols, names) = (table(DT_SYMTAB)?.cast::<Elf64_Sym>(), table(DT_STRTAB)?);
            let relocations =
                [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(|(start, size)| {
                    let count = value(size)? / size_of::<Relocation>();
                    Some(slice::from_raw_parts(table(start)?.cast::<Relocation>(), count))
                });
            let is_wanted = |relocation: &&Relocation| {
                let symbol = &*symbols.add(relocation.symbol_and_type >> 32);
                CStr::from_ptr(names.add(symbol.st_name as usize).cast()) == name
            };
            let wanted = relocations.into_iter().flatten().flatten().filter(is_wanted);
            Some(wanted.map(|relocation| self.base + relocation.offset).collect())
        }
    }

    /// # Safety
    ///
    /// `slot` must be one of the object's, and `value` a valid content for it.
    unsafe fn overwrite(&self, slot: usize, value: usize) -> bool {
        let size = crate::process::page_size();
        let page = slot / size * size;
        // The loader protects whole pages only.
        let is_protected = self
            .spans(libc::PT_GNU_RELRO)
            .any(|span| span.contains(&slot) && page + size <= span.end);
        // SAFETY: the page stays readable, and an aligned word is written in one piece.
        unsafe {
            let protect = |access| {
                !is_protected
                    || libc::mprotect(ptr::without_provenance_mut(page), size, access) == 0
            };
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return false;
            }
            ptr::with_exposed_provenance_mut::<usize>(slot).write_volatile(value);
            protect(libc::PROT_READ)
        }
    }
}
