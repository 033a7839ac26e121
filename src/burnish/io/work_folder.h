#pragma once

// Where an unfinished job keeps its work: OUTPUT/kStagingFolder/kWorkFolder.

namespace burnish {

inline constexpr const char* kStagingFolder = ".burnish-unfinished";
inline constexpr const char* kWorkFolder = ".work";
/// This file in the work folder holds the job's identity, which a resumed job must match.
inline constexpr const char* kJobFile = "job.json";

}  // namespace burnish
