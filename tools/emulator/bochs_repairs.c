// Repairs six faults of Bochs in its memory, as a preloaded library. The offsets are those of
// Debian's bochs 3.0+dfsg-1 for amd64. tests/emulator/instructions_test.cc checks each repair.

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// ---- Bochs' own structures and functions ----

// NOLINTNEXTLINE(performance-enum-size): C has no smaller enumerations.
enum {
  kAmxOffsetInCpu = 0x8eb0,
  kOperandsOffsetInInstruction = 0x24,
  kDataSegment = 3,
  kDeviceNotAvailable = 7,
  kTileDataState = 1 << 18,
  kXfdMsr = 0x1c4,
  kXfdErrorMsr = 0x1c5,
  kMiscEnableMsr = 0x1a0,
  kTiles = 8,
  kTileRows = 16,
  kRowBytes = 64
};

typedef struct Amx {
  uint32_t palette;
  uint32_t start_row;
  struct {
    uint32_t rows;
    uint32_t bytes;
  } shape[kTiles];
  _Alignas(64) union {
    uint8_t bytes[kTileRows][kRowBytes];
    uint32_t sums[kTileRows][kRowBytes / 4];
  } tile[kTiles];
  uint32_t tiles_in_use;
} Amx;

static struct {
  void (*next_instruction)(void* cpu, void* instruction);
  void (*load_tile_config)(void* cpu, void* instruction);
  void (*check_tiles)(void* cpu, void* instruction, unsigned sums, unsigned a, unsigned b);
  void (*raise_exception)(void* cpu, unsigned vector, uint16_t code);
  void (*xsave_leaf)(void* cpuid, unsigned subleaf, uint32_t* registers);
  void (*store_row)(void* cpu, unsigned segment, uint64_t address, const void* row);
  void (*load_row)(void* cpu, unsigned segment, uint64_t address, void* row);
} bochs;

static Amx* amx_of(char* cpu) { return *(Amx**)(cpu + kAmxOffsetInCpu); }

// ---- 1. TDPBSSD, TDPBSUD and TDPBUSD take signed bytes as unsigned ----

static inline void multiply_tiles(char* cpu, uint8_t* instruction, bool a_signed, bool b_signed) {
  const uint8_t* operands = instruction + kOperandsOffsetInInstruction;
  const unsigned c = operands[0];
  const unsigned a = operands[1];
  const unsigned b = operands[2];
  bochs.check_tiles(cpu, instruction, c, a, b);
  Amx* amx = amx_of(cpu);
  for (unsigned row = 0; row < kTileRows; ++row) {
    int32_t products[kRowBytes] = {0};
    for (unsigned k = 0; k < amx->shape[b].rows && row < amx->shape[c].rows; ++k) {
      for (unsigned i = 0; i < kRowBytes; ++i) {
        const uint8_t left = amx->tile[a].bytes[row][4 * k + i % 4];
        const uint8_t right = amx->tile[b].bytes[k][i];
        products[i] += (a_signed ? (int8_t)left : left) * (b_signed ? (int8_t)right : right);
      }
    }
    for (unsigned column = 0; column < kRowBytes / 4; ++column) {
      const int32_t* four = products + 4 * column;
      uint32_t* sum = &amx->tile[c].sums[row][column];
      const bool inside = row < amx->shape[c].rows && column < amx->shape[c].bytes / 4;
      *sum = inside ? *sum + four[0] + four[1] + four[2] + four[3] : 0;
    }
  }
  amx->tiles_in_use |= 1U << c;
  amx->start_row = 0;
  bochs.next_instruction(cpu, instruction);
}

static void tdpbssd(char* cpu, uint8_t* at) { multiply_tiles(cpu, at, true, true); }
static void tdpbsud(char* cpu, uint8_t* at) { multiply_tiles(cpu, at, true, false); }
static void tdpbusd(char* cpu, uint8_t* at) { multiply_tiles(cpu, at, false, true); }

// ---- 2. Linux grants AMX through extended feature disable (XFD), which Bochs lacks ----
// This one serves a single CPU, and traps only at LDTILECFG, with which every use of tiles begins.

static uint64_t xfd;
static uint64_t xfd_error;

static void xsave_leaf_with_xfd(void* cpuid, unsigned subleaf, uint32_t* registers) {
  uint32_t states[4];
  bochs.xsave_leaf(cpuid, 0, states);
  bochs.xsave_leaf(cpuid, subleaf, registers);
  const bool has_tiles = (states[0] & kTileDataState) != 0;
  if (subleaf == 1) {
    if (has_tiles) registers[0] |= 1U << 4;
    // XSAVEC and XSAVES are faulty too, and Linux does without them.
    registers[0] &= ~(1U << 1 | 1U << 3);
    registers[1] = registers[2] = 0;
  }
  if (subleaf == 18 && has_tiles) registers[2] |= 1U << 2;
}

static bool read_unknown_msr(void* cpu, uint32_t index, uint64_t* value) {
  (void)cpu;
  *value = index == kMiscEnableMsr;  // Fast string operations are on.
  if (index == kXfdMsr) *value = xfd;
  if (index == kXfdErrorMsr) *value = xfd_error;
  return true;
}

static bool write_unknown_msr(void* cpu, uint32_t index, uint64_t value) {
  (void)cpu;
  if (index == kXfdMsr) xfd = value;
  if (index == kXfdErrorMsr) xfd_error = value;
  return true;
}

static void load_tile_config_or_trap(void* cpu, void* instruction) {
  if (xfd & kTileDataState) {
    xfd_error = kTileDataState;
    bochs.raise_exception(cpu, kDeviceNotAvailable, 0);
  }
  bochs.load_tile_config(cpu, instruction);
}

// ---- 3. XSAVE swaps the tiles' heights and widths and drops their data, at every task switch ----

static void save_tile_config(char* cpu, void* instruction, uint64_t address) {
  (void)instruction;
  const Amx* amx = amx_of(cpu);
  _Alignas(64) uint8_t config[kRowBytes] = {(uint8_t)amx->palette, (uint8_t)amx->start_row};
  for (int tile = 0; tile < kTiles; ++tile) {
    config[16 + 2 * tile] = (uint8_t)amx->shape[tile].bytes;
    config[48 + tile] = (uint8_t)amx->shape[tile].rows;
  }
  bochs.store_row(cpu, kDataSegment, address, config);
}

static void save_tiles(char* cpu, void* instruction, uint64_t address) {
  (void)instruction;
  for (int row = 0; row < kTiles * kTileRows; ++row, address += kRowBytes) {
    bochs.store_row(cpu, kDataSegment, address,
                    amx_of(cpu)->tile[row / kTileRows].bytes[row % kTileRows]);
  }
}

static void restore_tiles(char* cpu, void* instruction, uint64_t address) {
  (void)instruction;
  for (int row = 0; row < kTiles * kTileRows; ++row, address += kRowBytes) {
    bochs.load_row(cpu, kDataSegment, address,
                   amx_of(cpu)->tile[row / kTileRows].bytes[row % kTileRows]);
  }
  amx_of(cpu)->tiles_in_use = (1U << kTiles) - 1;
}

static bool has_tiles_in_use(char* cpu) { return amx_of(cpu)->tiles_in_use != 0; }

// ---- Patching ----

#define CPU_METHOD(name) "_ZN8BX_CPU_C" name
#define INSTRUCTION(name) CPU_METHOD(name) "EP15bxInstruction_c"

static void* find(const char* symbol) {
  void* address = dlsym(RTLD_DEFAULT, symbol);
  if (address == NULL) abort();
  return address;
}

static void make_writable(uint8_t* code) {
  uint8_t* page = code - (uintptr_t)code % 4096;
  if (mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) abort();
}

static void write_jump(uint8_t* from, const void* to) {
  make_writable(from);
  const uint8_t move_to_rax[] = {0x48, 0xb8};
  const uint8_t jump_to_rax[] = {0xff, 0xe0};
  memcpy(from, move_to_rax, 2);
  memcpy(from + 2, (const void*)&to, 8);
  memcpy(from + 10, jump_to_rax, 2);
}

static void replace(const char* symbol, const void* with) { write_jump(find(symbol), with); }

// Returns a way to call the original, whose first `prologue` bytes must be whole instructions.
static void* wrap(const char* symbol, const void* with, size_t prologue) {
  uint8_t* original = find(symbol);
  uint8_t* copy = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) abort();
  memcpy(copy, original, prologue);
  write_jump(copy + prologue, original + prologue);
  write_jump(original, with);
  return copy;
}

// 4. VPINSRB with an EVEX prefix doubles a short displacement, since its operand is listed as a
// word. Opcodes are records of 40 bytes that start with their handler.
static void list_vpinsrb_operand_as_byte(void) {
  const void* handler = find(INSTRUCTION("19VPINSRB_VdqHdqEbIbM"));
  uint8_t* table = find("BxOpcodesTable");
  for (uint8_t* opcode = table; opcode < table + 0x23b68; opcode += 40) {
    if (*(void**)opcode == handler && opcode[34] == 0x23) opcode[34] = 0x13;
  }
}

// 5. With AMX on, code that was overwritten can still run. A write looks for decoded instructions
// only up to its own 128 bytes of the page, and with AMX some are filed under the next 128.
static void search_whole_page_for_stale_code(void) {
  const uint8_t jump_if_not_below = 0x73;
  const uint8_t jump_always = 0xeb;
  uint8_t* goes_on = (uint8_t*)find("_Z9handleSMCmj") + 0x11e;
  if (*goes_on != jump_if_not_below) abort();
  make_writable(goes_on);
  *goes_on = jump_always;
}

// 6. STTILECFG is decoded only with VEX.W set, though its encoding has that bit clear.
static void decode_sttilecfg_without_vex_w(void) {
  uint64_t* rule = (uint64_t*)((uint8_t*)find("BxOpcodesTable") - (0x468500 - 0x395ef0));
  if (*rule != 0x08ca0482000f8e00) abort();
  make_writable((uint8_t*)rule);
  *rule &= ~(UINT64_C(1) << 33);
}

__attribute__((constructor)) static void repair(void) {
  bochs.next_instruction = find(INSTRUCTION("3NOP"));
  bochs.check_tiles = find(INSTRUCTION("11check_tiles") "jjj");
  bochs.raise_exception = find(CPU_METHOD("9exceptionEjt"));
  bochs.store_row = find(CPU_METHOD("20write_linear_zmmwordEjmPK12bx_zmm_reg_t"));
  bochs.load_row = find(CPU_METHOD("19read_linear_zmmwordEjmP12bx_zmm_reg_t"));

  replace(INSTRUCTION("19TDPBSSD_TnnnTrmTreg"), tdpbssd);
  replace(INSTRUCTION("19TDPBSUD_TnnnTrmTreg"), tdpbsud);
  replace(INSTRUCTION("19TDPBUSD_TnnnTrmTreg"), tdpbusd);

  replace(CPU_METHOD("20handle_unknown_rdmsrEjPm"), read_unknown_msr);
  replace(CPU_METHOD("20handle_unknown_wrmsrEjm"), write_unknown_msr);
  bochs.load_tile_config = wrap(INSTRUCTION("9LDTILECFG"), load_tile_config_or_trap, 15);
  bochs.xsave_leaf = wrap("_ZNK10bx_cpuid_t24get_std_cpuid_xsave_leafEjP16cpuid_function_t",
                          xsave_leaf_with_xfd, 14);

  replace(INSTRUCTION("19xsave_tilecfg_state") "m", save_tile_config);
  replace(INSTRUCTION("20xsave_tiledata_state") "m", save_tiles);
  replace(INSTRUCTION("21xrstor_tiledata_state") "m", restore_tiles);
  replace(CPU_METHOD("27xsave_tiledata_state_xinuseEv"), has_tiles_in_use);

  list_vpinsrb_operand_as_byte();
  search_whole_page_for_stale_code();
  decode_sttilecfg_without_vex_w();
}
