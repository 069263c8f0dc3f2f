// Drives E2B's JavaScript SDK for the interpreter. The variables of `sbx e2b env` are set.
import assert from 'node:assert/strict'
import { NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter'

const box = await Sandbox.create()
const first = await box.runCode('x = 6; print("é"); x * 7')
assert.deepEqual([first.logs.stdout.join(''), first.text], ['é\n', '42'])
const [picture] = (await box.runCode('import pandas; pandas.Series([3], ["May"]).plot.bar();')).results
assert.deepEqual(picture.chart?.elements, [{ label: 'May', group: 'Group 0', value: 3 }])
assert.equal((await box.runCode('1 / 0')).error?.name, 'ZeroDivisionError')
assert.equal((await box.runCode('process.env.WHO as string', { language: 'ts', envs: { WHO: 'js' } })).text, 'js')

const context = await box.createCodeContext({ cwd: '/tmp/own' })
assert.equal((await box.runCode('import os; os.getcwd()', { context })).text, '/tmp/own')
await box.removeCodeContext(context)
await assert.rejects(box.runCode('1', { context }), NotFoundError)

await assert.rejects(box.runCode('import time; time.sleep(1000)', { timeoutMs: 1000 }), TimeoutError)
assert.equal((await box.runCode('x')).text, '6')
await box.kill()
console.log('done')
