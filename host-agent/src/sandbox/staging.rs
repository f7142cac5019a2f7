//! Copies inputs in and outputs out, many files at once. Links in a bucket are the user's, and are never followed.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
};

use afloat_model::spec::Transfer;
use afloat_snapshot::{Error, Interrupt};
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::{
    confined::{Confined, below},
    s3fs::S3Access,
};

const AT_ONCE: usize = 8;
/// Between two looks at whether it is still wanted.
const PIECE: u64 = 32 << 20;

/// Copies the plain files at or below `top`. `create` gets each one's path from there.
fn copy_tree(
    from: &Confined,
    top: &Path,
    create: impl Fn(&Path) -> Result<File> + Sync,
    interrupt: Interrupt<'_>,
) -> Result<()> {
    let files = from.walk(top)?.into_iter().filter(|(_, kind)| kind.is_file());
    let waiting: Mutex<Vec<PathBuf>> = Mutex::new(files.map(|(path, _)| path).collect());
    let making_folders = Mutex::new(());
    let copy = |path: &Path| -> Result<()> {
        let source = from.read_file(&below(top, path))?;
        let turn = making_folders.lock();
        let mut copy = create(path)?;
        drop(turn);
        while io::copy(&mut (&source).take(PIECE), &mut copy)? > 0 {
            ensure!(!interrupt(), Error::Interrupted);
        }
        // Only this tells whether S3 has taken it.
        Ok(copy.sync_all()?)
    };
    let work = || {
        std::iter::from_fn(|| waiting.lock().pop())
            .try_for_each(|path| copy(&path).inspect_err(|_| waiting.lock().clear()))
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

pub fn fetch(input: &Transfer, index: u32, access: &S3Access, root: &Confined, interrupt: Interrupt<'_>) -> Result<()> {
    let (place, target) = (input.place.for_task(index), Path::new(&input.path));
    let (folder, name) = place.split();
    let mount = access.mount(&folder, false)?;
    let create = |path: &Path| {
        let file = root.create(&below(target, path), access.owner)?;
        // S3 does not say which objects are programs.
        file.set_permissions(PermissionsExt::from_mode(0o755))?;
        Ok(file)
    };
    let copied = copy_tree(&Confined::without_links(&mount.path)?, name.as_ref(), create, interrupt);
    copied.with_context(|| format!("cannot fetch {place}"))
}

/// One of the links in the output, none of which is stored.
pub fn link_in(output: &Transfer, root: &Confined) -> Option<PathBuf> {
    let (link, _) = root.walk(output.path.as_ref()).ok()?.into_iter().find(|(_, kind)| kind.is_symlink())?;
    Some(Path::new(&output.path).join(link))
}

/// False if the job has left nothing at that path.
pub fn store(
    output: &Transfer,
    index: u32,
    access: &S3Access,
    root: &Confined,
    interrupt: Interrupt<'_>,
) -> Result<bool> {
    let Ok(Some(kind)) = root.kind_of(output.path.as_ref()) else { return Ok(false) };
    let (place, (shared, _)) = (
        output.place.for_task(index),
        output.place.key.split_once(afloat_model::spec::INDEX).unwrap_or((&output.place.key, "")),
    );
    // This much is known to exist, since opcenter has tried it.
    let folder = afloat_model::spec::S3Place { key: shared.into(), ..place.clone() }.split().0;
    let mount = access.mount(&folder, true)?;
    let bucket = Confined::without_links(&mount.path)?;
    let mut target = PathBuf::from(place.key[folder.key.len()..].trim_start_matches('/'));
    target.extend(Path::new(&output.path).file_name().filter(|_| kind.is_file() && place.is_folder()));
    copy_tree(root, output.path.as_ref(), |path| bucket.overwrite(&below(&target, path)), interrupt)
        .map(|()| true)
        .with_context(|| format!("cannot store {} in {place}", output.path))
}
