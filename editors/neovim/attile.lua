-- Debugs attile's kernels with nvim-dap.
local dap = require("dap")

vim.filetype.add({ extension = { tile = "python" } })
dap.adapters.attile = { type = "executable", command = "attile", args = { "dap" } }
dap.configurations.python = dap.configurations.python or {}
table.insert(dap.configurations.python, {
  type = "attile",
  request = "launch",
  name = "Debug an attile kernel",
  kernel = function()
    return vim.fn.input("Kernel: ", vim.fn.expand("%") .. ":forward")
  end,
  args = function()
    return vim.split(vim.fn.input("Arguments: "), " ", { trimempty = true })
  end,
})
