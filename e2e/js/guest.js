// Drives commands, terminals, files and watches through E2B's JavaScript SDK. The variables of `sbx e2b env` are set.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { FileNotFoundError, Sandbox, TimeoutError } from 'e2b'

const box = await Sandbox.create()

await assert.rejects(box.commands.run('echo $A; echo err >&2; exit 3', { envs: { A: 'é' } }), { exitCode: 3, stdout: 'é\n', stderr: 'err\n' })
await assert.rejects(box.commands.run('sleep 600', { timeoutMs: 500 }), TimeoutError)
const cat = await box.commands.run('cat', { background: true, stdin: true })
assert.ok((await box.commands.list()).some((p) => p.pid === cat.pid))
await box.commands.sendStdin(cat.pid, 'typed')
await box.commands.closeStdin(cat.pid)
assert.equal((await cat.wait()).stdout, 'typed')

let shown = ''
const terminal = await box.pty.create({ cols: 99, rows: 33, onData: (data) => { shown += Buffer.from(data).toString() } })
await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(shown, /33 99/)

const data = new Uint8Array(randomBytes(3 << 20))
for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
  await box.files.write('dir/data', data.buffer, options)
  assert.ok(Buffer.from(await box.files.read('dir/data', { format: 'bytes', ...options })).equals(data))
}
await box.files.write([{ path: 'dir/sub/one', data: '' }, { path: 'dir/two', data: '2' }], { metadata: { by: 'me' } })
assert.equal(await box.files.read('dir/sub/one'), '')
assert.deepEqual((await box.files.list('dir', { depth: 2 })).map((e) => [e.name, e.type, e.metadata?.by]),
  [['data', 'file', undefined], ['sub', 'dir', undefined], ['one', 'file', 'me'], ['two', 'file', 'me']])
assert.equal((await box.files.getInfo('dir/data')).size, data.length)
await assert.rejects(box.files.read('absent'), FileNotFoundError)

/** @type {(event: import('e2b').FilesystemEvent) => void} */
let onEvent = () => {}
/** @type {Promise<import('e2b').FilesystemEvent>} */
const first = new Promise((resolve) => { onEvent = resolve })
const watch = await box.files.watchDir('dir', onEvent, { recursive: true })
await box.files.remove('dir/sub/one')
assert.deepEqual([(await first).type, (await first).name], ['remove', 'sub/one'])
await watch.stop()

const sleeper = await box.commands.run('sleep 600', { background: true })
await box.kill()
await assert.rejects(sleeper.wait(), /was killed/)
console.log('done')
