/** The files of one model, from a drop or a picker. A folder gives those at its top. */

import { Stopped } from "./jobs.js";

/** macOS leaves a hidden twin of each file on some disks. */
function isVisible({ name }: { name: string }): boolean {
  return !name.startsWith(".");
}

async function filesIn(folder: FileSystemDirectoryEntry): Promise<File[]> {
  const [reader, entries] = [folder.createReader(), [] as FileSystemEntry[]];
  for (;;) {
    const more = await new Promise<FileSystemEntry[]>((...settle) => reader.readEntries(...settle));
    if (more.length === 0) break;
    entries.push(...more);
  }
  const files = entries.filter((entry) => entry.isFile && isVisible(entry)) as FileSystemFileEntry[];
  return Promise.all(files.map((entry) => new Promise<File>((...settle) => entry.file(...settle))));
}

/** It has to be called in the drop's event, after which the browser empties `transfer`. */
export async function droppedFiles(transfer: DataTransfer): Promise<File[]> {
  const reads = [...transfer.items].map(async (item) => {
    const entry = item.webkitGetAsEntry();
    if (!entry?.isDirectory) return item.getAsFile() ?? [];
    return filesIn(entry as FileSystemDirectoryEntry).catch((cause: Error) => {
      throw new Stopped("Io", `can't read the folder ${entry.name}: ${cause.message}`);
    });
  });
  return (await Promise.all(reads)).flat();
}

/** Makes each button in `zone` open the picker that follows it. */
export function onPick(zone: HTMLElement, use: (files: File[]) => void): void {
  for (const input of zone.querySelectorAll("input")) {
    input.previousElementSibling?.addEventListener("click", () => input.click());
    input.onchange = () => {
      const files = [...(input.files ?? [])];
      // So that choosing the same file again is a change too.
      input.value = "";
      const isAtTop = (file: File): boolean => file.webkitRelativePath.split("/").length === 2 && isVisible(file);
      if (files.length > 0) use(input.webkitdirectory ? files.filter(isAtTop) : files);
    };
  }
}
