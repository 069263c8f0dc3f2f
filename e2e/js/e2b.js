// Drives E2B's JavaScript SDK. The variables of `sbx e2b env` are set.
import assert from 'node:assert/strict'
import { mkdtempSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { AuthenticationError, Sandbox, SandboxNotFoundError, Secret, Template, Volume } from 'e2b'

const metadata = { 'a key': '100% & more+' }
const box = await Sandbox.create({ metadata, envs: { WHO: 'js' }, timeoutMs: 600_000, network: { denyOut: ['192.0.2.0/24'], httpsPorts: [8443] } })
assert.equal((await box.commands.run('echo $WHO $(id -un) $PWD')).stdout, 'js user /home/user\n')
await box.files.write('note', 'kept')
assert.equal(await (await fetch(await box.downloadUrl('note'))).text(), 'kept')
assert.deepEqual((await Sandbox.list({ query: { metadata } }).nextItems()).map((b) => b.sandboxId), [box.sandboxId])
await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), AuthenticationError)
assert.ok((await box.getMetrics())[0].memTotal > 0)

await box.commands.run(`openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=guest
  openssl s_server -key key -cert cert -accept 8443 -WWW >/dev/null 2>&1 &
  until ss -ltn | grep -q :8443; do sleep 0.05; done`)
const overTLS = await fetch(`${process.env.E2B_SANDBOX_URL}/note`, { headers: { 'E2b-Sandbox-Id': box.sandboxId, 'E2b-Sandbox-Port': '8443' } })
assert.equal(await overTLS.text(), 'kept')

await box.setTimeout(900_000)
assert.equal(await box.pause(), true)
assert.equal(await box.isRunning(), false)
assert.equal((await box.getInfo()).state, 'paused')
const again = await Sandbox.connect(box.sandboxId)
const [fork] = await again.fork()
assert.ok(fork instanceof Sandbox)
assert.equal(await fork.files.read('note'), 'kept')
const snapshot = await fork.createSnapshot()
assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true)
assert.deepEqual([await fork.kill(), await box.kill(), await box.kill()], [true, true, false])
await assert.rejects(Sandbox.connect(box.sandboxId), SandboxNotFoundError)

await Secret.create('js-token', 'a value')
assert.equal(await Secret.destroy('js-token'), true)

if (process.env.LONG) {
  const volume = await Volume.create('from-js')
  await volume.writeFile('/hello', 'volume')
  const context = mkdtempSync('context')
  writeFileSync(join(context, 'file'), 'built')
  await Template.build(Template({ fileContextPath: context }).fromBaseImage().copy('file', '/srv/').runCmd('cp /srv/file copy'), 'from-js')
  const built = await Sandbox.create('from-js', { volumeMounts: { '/data': volume } })
  assert.equal((await built.commands.run('cat copy /data/hello')).stdout, 'builtvolume')
  await built.kill()
  assert.deepEqual([await Volume.destroy(volume.volumeId), await Sandbox.deleteSnapshot('from-js')], [true, true])
}
console.log('done')
